// Numbers the distinct calls of one thread: by name, and with shapes by their inputs too.
#pragma once

#include <opscope/core/events.h>
#include <opscope/core/torch_internals.h>

#include <utility>

namespace opscope::core {

// A call with particular shapes and particular numbers.
struct Site {
  int32_t signature;
  int32_t values;
};

// A call with no regard to its inputs.
struct Name {
  uint64_t word = 0; // the address of an ATen schema, which is never unregistered, or else the name's hash
  int32_t signature = kNone;
  uint16_t next = 0; // the slot that was used after this one, last time
  bool is_engine_range = false;
  bool is_view = false;
  bool is_aten = false;
  bool has_telling_shapes = false; // They give its FLOPs, or the amount of data that it moves.
};

inline bool has_telling_shapes(std::string_view name) {
  constexpr std::string_view kParts[] = {"mm",        "convolution", "attention",
                                         "embedding", "_to_copy",    "aten::cat"};
  return std::any_of(std::begin(kParts), std::end(kParts), [&](std::string_view part) {
    return name.find(part) != std::string_view::npos;
  });
}

// These ops only describe memory anew. If one needs a device after all, it calls another op for that.
inline bool is_view(std::string_view name) {
  constexpr std::string_view kViews[] = {
      "aten::_reshape_alias",
      "aten::_unsafe_view",
      "aten::alias",
      "aten::as_strided",
      "aten::detach",
      "aten::expand",
      "aten::permute",
      "aten::resolve_conj",
      "aten::resolve_neg",
      "aten::select",
      "aten::slice",
      "aten::squeeze",
      "aten::t",
      "aten::transpose",
      "aten::view",
      "aten::unsqueeze"};
  return std::find(std::begin(kViews), std::end(kViews), name) != std::end(kViews);
}

class Sites {
 public:
  std::vector<Signature> signatures;
  std::vector<std::string> values;

  [[gnu::always_inline]] const Name& of_name(const at::RecordFunction& call) {
    const c10::FunctionSchema* schema = torch_internals::schema_of(call);
    if (schema == nullptr) {
      return of_text(torch_internals::name_of(call), call.scope());
    }
    const Name& recent = slot_for(reinterpret_cast<uintptr_t>(schema));
    return recent.word == reinterpret_cast<uintptr_t>(schema) ? recent : of_schema(call);
  }

  [[gnu::noinline]] const Name& of_text(std::string_view text, at::RecordScope scope) {
    const uint64_t word = hash_of(text, scope);
    const Name& recent = slot_for(word);
    return recent.word == word ? recent : look_up(text, scope, word);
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
  static constexpr int kFewBits = 4;
  static constexpr int kManyBits = 10;

  // Odd, unlike an address. With 63 bits, two of a million names are alike in one run of twenty million.
  static uint64_t hash_of(std::string_view text, at::RecordScope scope) {
    uint64_t state = text.size() << 8 | static_cast<uint64_t>(scope);
    const auto mix = [&](uint64_t letters) {
      const auto product =
          static_cast<__uint128_t>(state ^ letters ^ 0x2d358dccaa6c78a5ULL) * 0x9e3779b97f4a7c15ULL;
      state = static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64);
    };
    mix(0);
    uint64_t letters = 0;
    for (size_t at = 0; at + 8 < text.size(); at += 8) {
      std::memcpy(&letters, text.data() + at, 8);
      mix(letters);
    }
    if (text.size() >= 8) {
      std::memcpy(&letters, text.data() + text.size() - 8, 8);
    } else {
      text.copy(reinterpret_cast<char*>(&letters), 8);
    }
    mix(letters);
    return state | 1;
  }

  // torch's own work pushes the table out of the CPU's cache between one use of a slot and the next.
  [[gnu::always_inline]] const Name& slot_for(uint64_t word) {
    const auto slot = static_cast<uint16_t>(slot_of(word));
    recent_[std::exchange(last_slot_, slot)].next = slot;
    __builtin_prefetch(&recent_[recent_[slot].next]);
    return recent_[slot];
  }

  size_t slot_of(uint64_t word) const {
    return word * 0x9e3779b97f4a7c15ULL >> shift_;
  }

  int32_t add_signature(Signature signature) {
    signatures.push_back(std::move(signature));
    return static_cast<int32_t>(signatures.size()) - 1;
  }

  [[gnu::noinline]] const Name& of_schema(const at::RecordFunction& call) {
    const std::string_view text = call.name();
    if (text.substr(0, 6) != "aten::") {
      return of_text(text, call.scope());
    }
    const c10::FunctionSchema* schema = torch_internals::schema_of(call);
    return look_up(text, call.scope(), reinterpret_cast<uintptr_t>(schema));
  }

  [[gnu::noinline]] const Name& look_up(std::string_view text, at::RecordScope scope, uint64_t word) {
    key_.clear();
    key_.add(static_cast<uint64_t>(scope));
    key_.add(text);
    int32_t found = name_ids_.find(key_);
    if (found == KeyTable::kMissing) {
      Name& name = named_.emplace_back();
      name.signature = add_signature({std::string(text), scope, {}, 0});
      name.is_engine_range = text.rfind("autograd::engine::evaluate_function", 0) == 0;
      name.is_aten = scope == at::RecordScope::FUNCTION && text.rfind("aten::", 0) == 0;
      name.is_view = name.is_aten && is_view(text);
      name.has_telling_shapes = name.is_aten && has_telling_shapes(text);
      found = name_ids_.insert(key_);
    }
    // A thread that makes only a few calls never pays for the large cache.
    if (++misses_ == 64) {
      recent_.assign(1 << kManyBits, {});
      shift_ = 64 - kManyBits;
    }
    Name& recent = recent_[slot_of(word)] = named_[found];
    recent.word = word;
    return recent;
  }

  std::vector<Name> recent_ = std::vector<Name>(1 << kFewBits); // a cache in front of name_ids_
  uint16_t last_slot_ = 0;
  int shift_ = 64 - kFewBits;
  size_t misses_ = 0;
  std::vector<Name> named_;
  Key key_;
  Key site_key_;
  KeyTable name_ids_;
  KeyTable shape_ids_;
  KeyTable site_ids_;
  std::vector<int32_t> shapes_;
  std::vector<Site> sites_;
};

} // namespace opscope::core
