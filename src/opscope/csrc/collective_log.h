// Counts the collectives that this rank enters in each process group, and remembers the last ones.
#pragma once

#include "shared_lines.h"
#include "status_text.h"

#include <deque>

namespace opscope::python {

struct EnteredCollective {
  std::string name;
  int64_t bytes;
  int32_t line;
  int64_t step;
};

class CollectiveLog {
 public:
  void add_group(const void* address, std::string name, std::vector<int64_t> ranks) {
    std::lock_guard guard(mutex_);
    // Names and addresses are used again after a group is destroyed.
    for (auto entry = groups_.begin(); entry != groups_.end();) {
      entry = entry->second.name == name ? groups_.erase(entry) : std::next(entry);
    }
    groups_[address] = {std::move(name), std::move(ranks), 0, {}};
  }

  void add(const void* group, EnteredCollective collective) {
    constexpr size_t kMostKept = 64;
    std::lock_guard guard(mutex_);
    if (const auto found = groups_.find(group); found != groups_.end()) {
      auto& last = found->second.last;
      ++found->second.count;
      last.push_back(std::move(collective));
      if (last.size() > kMostKept) {
        last.pop_front();
      }
    }
  }

  json::Raw to_json(SharedLines& stacks, json::Lines& lines) {
    json::Array result;
    for (const auto& [_, group] : copy()) {
      json::Array ranks, last;
      for (const int64_t rank : group.ranks) {
        ranks.add(rank);
      }
      for (const EnteredCollective& entered : group.last) {
        const int64_t line = lines.add(stacks.calls(entered.line));
        last.add(json::Array().add(entered.name).add(entered.bytes).add(line).add(entered.step));
      }
      result.add(json::Array().add(group.name).add(ranks).add(group.count).add(last));
    }
    return result;
  }

 private:
  struct Group {
    std::string name;
    std::vector<int64_t> ranks;
    int64_t count;
    std::deque<EnteredCollective> last;
  };

  std::map<const void*, Group> copy() {
    std::lock_guard guard(mutex_);
    return groups_;
  }

  std::mutex mutex_;
  std::map<const void*, Group> groups_;
};

} // namespace opscope::python
