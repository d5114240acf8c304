#include <algorithm>
#include <array>

#include "ridgeline/version.h"
#include "runtime/text.h"

namespace ridgeline {
namespace {

// In the order of the enumerators.
constexpr auto kDTypeNames =
    std::to_array<std::string_view>({"fp16", "bf16", "fp32", "fp64", "e4m3", "e5m2", "int8", "int32", "uint8"});
constexpr auto kBackendNames = std::to_array<std::string_view>({"auto", "sm90", "sm80", "cpu"});

template <class Enum>
std::string_view name_in(std::span<const std::string_view> names, Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < names.size() ? names[index] : "unknown";
}

template <class Enum>
std::optional<Enum> value_in(std::span<const std::string_view> names, std::string_view name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string_view version() { return RIDGELINE_VERSION; }

std::string_view name_of(DType dtype) { return name_in(kDTypeNames, dtype); }
std::optional<DType> dtype_named(std::string_view name) { return value_in<DType>(kDTypeNames, name); }

std::string_view name_of(Backend backend) { return name_in(kBackendNames, backend); }
std::optional<Backend> backend_named(std::string_view name) { return value_in<Backend>(kBackendNames, name); }

std::string name_of(Device device) { return device.kind == Device::Kind::cpu ? "cpu" : concat("cuda:", device.index); }

std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  stream << '[';
  for (int i = 0; i < dims.size(); ++i) stream << (i > 0 ? ", " : "") << dims[i];
  return stream << ']';
}

}  // namespace ridgeline
