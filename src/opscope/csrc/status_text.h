// Writes the JSON of a job's status. trace/status.py describes its fields.
#pragma once

#include "line_tree.h"

#include <map>
#include <set>
#include <tuple>

namespace opscope::python::json {

// Text that is JSON already.
struct Raw {
  std::string text;
};

inline Raw of(Raw value) {
  return value;
}

inline Raw of(int64_t number) {
  return {std::to_string(number)};
}

inline Raw of(std::string_view utf8) {
  std::string text = "\"";
  for (const char letter : utf8) {
    if (letter == '"' || letter == '\\' || static_cast<unsigned char>(letter) < ' ') {
      char escape[8];
      std::snprintf(escape, sizeof escape, "\\u%04x", letter);
      text += escape;
    } else {
      text += letter;
    }
  }
  return {text + '"'};
}

class Array {
 public:
  template <typename Value>
  Array& add(const Value& value) {
    items_ += (items_.empty() ? "" : ",") + of(value).text;
    return *this;
  }

  operator Raw() const {
    return {"[" + items_ + "]"};
  }

 private:
  std::string items_;
};

class Object {
 public:
  template <typename Value>
  Object& add(std::string_view key, const Value& value) {
    members_ += (members_.empty() ? "" : ",") + of(key).text + ":" + of(value).text;
    return *this;
  }

  operator Raw() const {
    return {"{" + members_ + "}"};
  }

 private:
  std::string members_;
};

// The folders by which files are named, as frame_names.py does it.
struct Folders {
  std::vector<std::string> import_roots; // the innermost first
  std::vector<std::string> libraries;
};

// Numbers the stacks of one status, as a tree of named lines.
class Lines {
 public:
  explicit Lines(Folders folders) : folders_(std::move(folders)) {}

  int64_t add(const std::vector<LineTree::Call>& stack) {
    int64_t line = LineTree::kNoLine;
    for (const LineTree::Call& call : stack) {
      const std::string name = name_of(call.source);
      const int64_t module = call.module == nullptr ? -1 : reinterpret_cast<intptr_t>(call.module);
      const auto [entry, is_new] = numbers_.try_emplace({line, module, name}, numbers_.size());
      if (is_new) {
        lines_.add(Array().add(name).add(line).add(module));
      }
      line = entry->second;
    }
    return line;
  }

  void write_into(Object& status) const {
    Array libraries;
    for (const std::string& library : libraries_) {
      libraries.add(library);
    }
    status.add("lines", lines_).add("libraries", libraries);
  }

 private:
  static size_t prefix_length(const std::string& file, const std::vector<std::string>& prefixes) {
    const auto found = std::find_if(prefixes.begin(), prefixes.end(), [&](const std::string& prefix) {
      return file.rfind(prefix, 0) == 0;
    });
    return found == prefixes.end() ? 0 : found->size();
  }

  std::string name_of(const Source& source) {
    const std::string path = source.file.to_utf8();
    if (path.empty()) {
      return "nn.Module: " + source.function.to_utf8();
    }
    const std::string file = path.substr(prefix_length(path, folders_.import_roots));
    if (prefix_length(path, folders_.libraries) > 0) {
      libraries_.insert(file.substr(0, file.find('/')));
    }
    return file + "(" + std::to_string(source.line) + "): " + source.function.to_utf8();
  }

  const Folders folders_;
  std::map<std::tuple<int64_t, int64_t, std::string>, int64_t> numbers_;
  Array lines_;
  std::set<std::string> libraries_;
};

} // namespace opscope::python::json
