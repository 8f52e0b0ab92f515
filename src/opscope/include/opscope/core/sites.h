// Numbers the distinct calls of one thread: by name, and with shapes by their inputs too.
#pragma once

#include <opscope/core/events.h>
#include <opscope/core/torch_internals.h>

#include <array>
#include <utility>

namespace opscope::core {

// A call with particular shapes and particular numbers.
struct Site {
  int32_t signature;
  int32_t values;
};

class Sites {
 public:
  std::vector<Signature> signatures;
  std::vector<std::string> values;

  // Programs repeat themselves, so the name that followed the last one before is tried first.
  [[gnu::always_inline]] int32_t of_name(const at::RecordFunction& call) {
    const int32_t guess = names_[last_].next;
    const Name& expected = names_[guess];
    const c10::FunctionSchema* schema = torch_internals::schema_of(call);
    if (schema != nullptr && schema == expected.schema) {
      __builtin_prefetch(&names_[expected.next]);
      last_ = guess;
      return expected.signature;
    }
    return of_other_name(torch_internals::name_of(call), call.scope(), schema);
  }

  int32_t of_label(std::string_view text) {
    return of_other_name(text, at::RecordScope::USER_SCOPE, nullptr);
  }

  // The signature is kNone for inputs that `add` has not had yet.
  Site find(const at::RecordFunction& call, int32_t name) {
    site_key_.clear();
    site_key_.add(static_cast<uint64_t>(name));
    inputs::encode(torch_internals::inputs_of(call), site_key_, true);
    const int32_t known = site_ids_.find(site_key_);
    return known == KeyTable::kMissing ? Site{kNone, kNone} : sites_[known];
  }

  // For the call that `find` last missed.
  Site add(const at::RecordFunction& call, int32_t name, int64_t flops) {
    const auto arguments = torch_internals::inputs_of(call);
    key_.clear();
    key_.add(static_cast<uint64_t>(name));
    key_.add(static_cast<uint64_t>(flops));
    inputs::encode(arguments, key_, false);
    int32_t shape = shape_ids_.find(key_);
    if (shape == KeyTable::kMissing) {
      shapes_.push_back(add_signature({call.name(), call.scope(), inputs::describe(arguments), flops}));
      shape = shape_ids_.insert(key_);
    }
    Site site{shapes_[shape], kNone};
    if (inputs::has_numbers(arguments)) {
      site.values = static_cast<int32_t>(values.size());
      values.push_back(inputs::values_text(arguments));
    }
    site_ids_.insert(site_key_);
    return sites_.emplace_back(site);
  }

 private:
  // An op's name with one of its schemas, or any other name.
  struct Name {
    const c10::FunctionSchema* schema; // only ATen's, which are never unregistered
    int32_t signature;
    int32_t next; // the one that came after it, last time
  };

  int32_t add_signature(Signature signature) {
    signatures.push_back(std::move(signature));
    return static_cast<int32_t>(signatures.size()) - 1;
  }

  [[gnu::noinline]] int32_t of_other_name(
      std::string_view text, at::RecordScope scope, const c10::FunctionSchema* schema) {
    const bool is_lasting = schema != nullptr && text.substr(0, 6) == "aten::";
    key_.clear();
    if (is_lasting) {
      key_.add(uint64_t{reinterpret_cast<uintptr_t>(schema)});
    } else {
      key_.add(static_cast<uint64_t>(scope));
      key_.add(text);
    }
    int32_t found = name_ids_.find(key_);
    if (found == KeyTable::kMissing) {
      found = name_ids_.insert(key_);
      names_.push_back({is_lasting ? schema : nullptr, add_signature({std::string(text), scope, {}, 0}), 0});
    }
    last_ = names_[last_].next = found + 1;
    return names_[last_].signature;
  }

  std::vector<Name> names_{{nullptr, kNone, 0}}; // the first stands for none
  int32_t last_ = 0;
  Key key_;
  Key site_key_;
  KeyTable name_ids_;
  KeyTable shape_ids_;
  KeyTable site_ids_;
  std::vector<int32_t> shapes_;
  std::vector<Site> sites_;
};

} // namespace opscope::core
