// Numbers Python stacks, as a tree in which each node is the line that a call is running.
#pragma once

#include "python_stack.h"

#include <opscope/core/key_table.h>

namespace opscope::python {

// Which calls are shown differently. The objects stay alive for as long as the process.
struct StackRules {
  const void* module_code = nullptr;
  std::vector<std::string> opaque_files; // endings of the names of files whose callees are left out
  bool tells_modules_apart = false; // Otherwise the modules of one class share their nodes.

  static StackRules of(PyObject* module_code, PyObject* opaque_files) {
    return {module_code, strings_of(opaque_files)};
  }

  bool is_opaque(std::string_view file) const {
    return std::any_of(opaque_files.begin(), opaque_files.end(), [&](const std::string& ending) {
      return file.size() >= ending.size() && file.substr(file.size() - ending.size()) == ending;
    });
  }
};

class LineTree {
 public:
  static constexpr int32_t kNoLine = -1;

  explicit LineTree(StackRules rules) : rules_(std::move(rules)) {}

  template <typename Memory>
  int32_t line_of(Memory& memory, const PyThreadState* thread) {
    if (!read_stack(memory, thread, rules_.module_code, stack_)) {
      return kNoLine;
    }
    // From one look to the next, only the innermost calls change.
    size_t depth = 0;
    auto call = stack_.rbegin();
    for (; call != stack_.rend() && depth < path_.size() && path_[depth].call == *call; ++call) {
      ++depth;
    }
    path_.resize(depth);
    int32_t node = path_.empty() ? kNoLine : path_.back().node;
    for (; call != stack_.rend() && (node == kNoLine || !nodes_[node].is_opaque); ++call) {
      node = child_of(memory, node, *call);
      if (node == kNoLine) {
        break;
      }
      path_.push_back({*call, node});
    }
    return node;
  }

  int32_t line_of_this_thread() {
#if PY_VERSION_HEX >= 0x030D0000
    const bool is_finalizing = Py_IsFinalizing();
#else
    const bool is_finalizing = _Py_IsFinalizing();
#endif
    // At the exit, Python frees the stacks of daemon threads while they run.
    const PyThreadState* thread = is_finalizing ? nullptr : PyGILState_GetThisThreadState();
    OwnMemory memory;
    return thread == nullptr ? kNoLine : line_of(memory, thread);
  }

  size_t size() const {
    return nodes_.size();
  }

  struct Call {
    Source source;
    const void* module;
  };

  // The stack that ends in a node, outermost first.
  std::vector<Call> calls(int32_t node) const {
    std::vector<Call> stack;
    for (; node != kNoLine; node = nodes_[node].parent) {
      stack.push_back({sources_[nodes_[node].source], nodes_[node].module});
    }
    std::reverse(stack.begin(), stack.end());
    return stack;
  }

  // The distinct (file, line, function) tuples, and for each node its (position among them, parent).
  Ref to_python() const {
    const Ref sources = tuple(sources_, [](const Source& source) {
      const Ref file = source.file.to_python(), function = source.function.to_python();
      return own(Py_BuildValue("OiO", file.get(), source.line, function.get()));
    });
    const Ref nodes =
        tuple(nodes_, [](const Node& node) { return own(Py_BuildValue("ii", node.source, node.parent)); });
    return own(PyTuple_Pack(2, sources.get(), nodes.get()));
  }

 private:
  struct Node {
    int32_t parent;
    int32_t source;
    bool is_opaque;
    const void* module;
  };

  struct Visited {
    Running call;
    int32_t node;
  };

  template <typename Memory>
  int32_t child_of(Memory& memory, int32_t parent, const Running& call) {
    set_key(call, parent);
    if (const int32_t known = node_ids_.find(key_); known != core::KeyTable::kMissing) {
      return known;
    }
    set_key(call, kNoLine);
    int32_t source = source_ids_.find(key_);
    if (source == core::KeyTable::kMissing) {
      Source found;
      if (!found.read(memory, call)) {
        return kNoLine;
      }
      sources_.push_back(std::move(found));
      source = source_ids_.insert(key_);
    }
    nodes_.push_back({parent, source, rules_.is_opaque(sources_[source].file.bytes), call.module});
    set_key(call, parent);
    return node_ids_.insert(key_);
  }

  void set_key(const Running& call, int32_t parent) {
    key_.clear();
    key_.add(uint64_t{reinterpret_cast<uintptr_t>(call.code)});
    key_.add(uint64_t{reinterpret_cast<uintptr_t>(call.detail)});
    key_.add(static_cast<uint64_t>(call.offset) << 32 | static_cast<uint32_t>(parent));
    if (rules_.tells_modules_apart) {
      key_.add(uint64_t{reinterpret_cast<uintptr_t>(call.module)});
    }
  }

  StackRules rules_;
  std::vector<Running> stack_;
  std::vector<Visited> path_; // outermost first
  core::Key key_;
  core::KeyTable node_ids_;
  core::KeyTable source_ids_;
  std::vector<Node> nodes_;
  std::vector<Source> sources_;
};

} // namespace opscope::python
