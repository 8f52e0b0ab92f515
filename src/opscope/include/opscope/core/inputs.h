// An op's inputs, twice: as a key that is cheap to build for every call, and as a description
// that is built only for a key not seen before.
#pragma once

#include <ATen/record_function.h>
#include <opscope/core/key_table.h>

#include <cmath>
#include <cstdio>
#include <string>
#include <vector>

namespace opscope::core {

enum class InputKind : uint8_t { Other, Tensor, TensorList, Scalar, ScalarList };

struct TensorShape {
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
};

struct Input {
  InputKind kind = InputKind::Other;
  std::string dtype;
  std::vector<TensorShape> tensors;
};

namespace inputs {

// torch.profiler's limit for lists of numbers.
constexpr size_t kLongestScalarList = 30;

[[gnu::always_inline]] inline const c10::TensorImpl* impl(const c10::IValue& tensor) {
  return tensor.toTensor().unsafeGetTensorImpl();
}

[[gnu::always_inline]] inline bool has_plain_sizes(const c10::IValue& tensor) {
  return tensor.toTensor().defined() && !impl(tensor)->is_nested() &&
         !impl(tensor)->has_symbolic_sizes_strides();
}

// The *_default accessors never call a tensor subclass's Python code.
[[gnu::always_inline]] inline c10::IntArrayRef sizes(const c10::IValue& tensor) {
  return impl(tensor)->sizes_default();
}

[[gnu::always_inline]] inline c10::IntArrayRef strides(const c10::IValue& tensor) {
  constexpr c10::DispatchKeySet kUnstrided = c10::sparse_ks | c10::sparse_csr_ks | c10::mkldnn_ks;
  return impl(tensor)->key_set().has_any(kUnstrided) ? c10::IntArrayRef{} : impl(tensor)->strides_default();
}

[[gnu::always_inline]] inline InputKind kind_of(const c10::IValue& value) {
  if (value.isTensor()) {
    return has_plain_sizes(value) ? InputKind::Tensor : InputKind::Other;
  }
  if (value.isScalar()) {
    return InputKind::Scalar;
  }
  if (!value.isList()) {
    return InputKind::Other;
  }
  if (value.isTensorList()) {
    return InputKind::TensorList;
  }
  const auto items = value.toListRef();
  const bool numbers = items.empty() || (items[0].isScalar() && items.size() <= kLongestScalarList);
  return numbers ? InputKind::ScalarList : InputKind::Other;
}

template <typename Visit>
[[gnu::always_inline]] inline void each_tensor(const c10::IValue& value, InputKind kind, Visit&& visit) {
  if (kind == InputKind::Tensor) {
    visit(value);
  } else if (kind == InputKind::TensorList) {
    for (const c10::IValue& item : value.toListRef()) {
      if (has_plain_sizes(item)) {
        visit(item);
      }
    }
  }
}

[[gnu::always_inline]] inline void add_number(Key& key, const c10::IValue& value) {
  if (value.isInt()) {
    key.add(uint64_t{'i'});
    key.add(static_cast<uint64_t>(value.toInt()));
  } else if (value.isDouble()) {
    const double number = value.toDouble();
    uint64_t bits = 0;
    std::memcpy(&bits, &number, sizeof bits);
    key.add(uint64_t{'d'});
    key.add(bits);
  } else {
    key.add(value.isBool() ? uint64_t{value.toBool() ? 2U : 1U} : uint64_t{0});
  }
}

// Adds the inputs' shapes to `key`, and their numbers too if `with_numbers`.
inline void encode(c10::ArrayRef<const c10::IValue> arguments, Key& key, bool with_numbers) {
  for (const c10::IValue& value : arguments) {
    const InputKind kind = kind_of(value);
    if (kind != InputKind::Tensor) {
      key.add(static_cast<uint64_t>(kind));
    }
    each_tensor(value, kind, [&](const c10::IValue& tensor) __attribute__((always_inline)) {
      const auto dims = sizes(tensor);
      const auto steps = strides(tensor);
      // Inside a list, where torch does not record it, the dtype is one that no tensor has.
      const auto dtype =
          kind == InputKind::Tensor ? tensor.toTensor().scalar_type() : c10::ScalarType::Undefined;
      const uint64_t header =
          uint64_t{1} << 63 | static_cast<uint64_t>(dtype) << 48 | steps.size() << 24 | dims.size();
      key.add(header, dims.data(), dims.size(), steps.data(), steps.size());
    });
    if (with_numbers && kind == InputKind::Scalar) {
      add_number(key, value);
    } else if (with_numbers && kind == InputKind::ScalarList) {
      key.add(uint64_t{value.toListRef().size()});
      for (const c10::IValue& item : value.toListRef()) {
        add_number(key, item);
      }
    }
  }
}

inline bool has_numbers(c10::ArrayRef<const c10::IValue> arguments) {
  return std::any_of(arguments.begin(), arguments.end(), [](const c10::IValue& value) {
    return kind_of(value) == InputKind::Scalar || kind_of(value) == InputKind::ScalarList;
  });
}

inline std::vector<Input> describe(c10::ArrayRef<const c10::IValue> arguments) {
  static constexpr const char* kKindNames[] = {"", "", "TensorList", "Scalar", "ScalarList"};
  std::vector<Input> described;
  for (const c10::IValue& value : arguments) {
    Input& input = described.emplace_back();
    input.kind = kind_of(value);
    input.dtype = input.kind == InputKind::Tensor ? std::string(impl(value)->dtype().name())
                                                  : kKindNames[static_cast<int>(input.kind)];
    each_tensor(value, input.kind, [&](const c10::IValue& tensor) {
      input.tensors.push_back({sizes(tensor).vec(), strides(tensor).vec()});
    });
  }
  return described;
}

inline std::string number_text(const c10::IValue& value) {
  if (value.isInt()) {
    return std::to_string(value.toInt());
  }
  if (value.isBool()) {
    return value.toBool() ? "true" : "false";
  }
  if (!value.isDouble()) {
    return "null";
  }
  const double number = value.toDouble();
  if (!std::isfinite(number)) {
    return std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
  }
  char text[32];
  std::snprintf(text, sizeof text, "%.16e", number);
  std::replace(text, text + std::strlen(text), ',', '.'); // whatever the locale
  return text;
}

// The numbers as a JSON list, with null for every other input.
template <typename Values>
std::string values_text(const Values& arguments) {
  std::string text = "[";
  for (const c10::IValue& value : arguments) {
    text += text.size() > 1 ? "," : "";
    text += kind_of(value) == InputKind::ScalarList ? values_text(value.toListRef()) : number_text(value);
  }
  return text + "]";
}

} // namespace inputs
} // namespace opscope::core
