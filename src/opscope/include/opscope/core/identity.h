// Addresses that stand for things. Each kind is a type of its own, so that none is taken for another.
#pragma once

#include <cstdint>

namespace opscope::core {

// `Kind::name` is that of the matching class in opscope.trace.identity.
template <typename Kind>
class Identity {
 public:
  explicit Identity(const void* object = nullptr) : address_(reinterpret_cast<uintptr_t>(object)) {}

  uintptr_t address() const {
    return address_;
  }

  bool operator==(Identity other) const {
    return address_ == other.address_;
  }

 private:
  uintptr_t address_;
};

// clang-format off
struct InstanceKind { static constexpr const char* name = "InstanceId"; };
struct ClassKind { static constexpr const char* name = "ClassId"; };
struct TensorKind { static constexpr const char* name = "TensorId"; };
struct StorageKind { static constexpr const char* name = "StorageId"; };
// clang-format on

using InstanceId = Identity<InstanceKind>;
using ClassId = Identity<ClassKind>;
using TensorId = Identity<TensorKind>;
using StorageId = Identity<StorageKind>; // the address of the data, which views share

} // namespace opscope::core
