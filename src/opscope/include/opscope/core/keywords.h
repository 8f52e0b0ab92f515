// The keyword values of ranges, by which compiled kernels describe themselves. Each distinct set is kept
// once.
#pragma once

#include <opscope/core/key_table.h>
#include <opscope/core/torch_internals.h>

#include <memory>

namespace opscope::core {

class KeywordSets {
 public:
  std::vector<torch_internals::Keywords> sets;

  int32_t number_of(const torch_internals::Keywords& keywords) {
    key_.clear();
    for (const auto& [name, value] : keywords) {
      key_.add(name);
      add_to_key(value);
    }
    if (!numbers_) {
      numbers_ = std::make_unique<KeyTable>();
    }
    if (const int32_t known = numbers_->find(key_); known != KeyTable::kMissing) {
      return known;
    }
    auto& kept = sets.emplace_back();
    for (const auto& [name, value] : keywords) {
      if (is_plain(value)) { // a tensor must not be kept alive
        kept.emplace(name, value.deepcopy());
      }
    }
    return numbers_->insert(key_);
  }

 private:
  static bool is_plain(const c10::IValue& value) {
    if (value.isList()) {
      return std::all_of(value.toListRef().begin(), value.toListRef().end(), is_plain);
    }
    return value.isString() || value.isInt() || value.isDouble() || value.isBool();
  }

  void add_to_key(const c10::IValue& value) {
    if (value.isString()) {
      key_.add(uint64_t{0});
      key_.add(value.toStringRef());
    } else if (value.isInt() || value.isBool()) {
      key_.add(uint64_t{1} + value.isBool());
      key_.add(static_cast<uint64_t>(value.isBool() ? value.toBool() : value.toInt()));
    } else if (value.isDouble()) {
      const double number = value.toDouble();
      key_.add(uint64_t{3});
      key_.add(std::string_view(reinterpret_cast<const char*>(&number), sizeof number));
    } else if (value.isList()) {
      key_.add(uint64_t{5} + value.toListRef().size());
      for (const c10::IValue& item : value.toListRef()) {
        add_to_key(item);
      }
    } else {
      key_.add(uint64_t{4});
    }
  }

  Key key_;
  std::unique_ptr<KeyTable> numbers_; // most threads need none
};

} // namespace opscope::core
