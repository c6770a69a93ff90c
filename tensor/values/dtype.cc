#include "shardkit/tensor/dtype.h"

#include <array>
#include <cstddef>
#include <iterator>
#include <new>
#include <ostream>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"

namespace shardkit {
namespace {

struct Description {
  absl::string_view name;
  int bits;
};

// In the order of the enumerators.
constexpr Description kDescriptions[] = {
    {"BOOL", 8},        {"U8", 8},      {"I8", 8},      {"U16", 16},
    {"I16", 16},        {"U32", 32},    {"I32", 32},    {"U64", 64},
    {"I64", 64},        {"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6},
    {"F8_E4M3", 8},     {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8}, {"F16", 16},    {"BF16", 16},   {"F32", 32},
    {"F64", 64},        {"C64", 64},    {"C128", 128},
};
constexpr size_t kCount = std::size(kDescriptions);
static_assert(kCount == static_cast<size_t>(DType::kC128) + 1);

Description Describe(DType dtype) {
  const auto index = static_cast<size_t>(dtype);
  return index < kCount ? kDescriptions[index] : Description{"UNKNOWN", 0};
}

}  // namespace

absl::Span<const DType> AllDTypes() {
  static constexpr std::array<DType, kCount> kAll = [] {
    std::array<DType, kCount> all{};
    for (size_t i = 0; i < kCount; ++i) all[i] = static_cast<DType>(i);
    return all;
  }();
  return kAll;
}

int BitWidth(DType dtype) { return Describe(dtype).bits; }

absl::string_view DTypeName(DType dtype) { return Describe(dtype).name; }

absl::StatusOr<DType> ParseDType(absl::string_view name) try {
  for (DType dtype : AllDTypes()) {
    if (DTypeName(dtype) == name) return dtype;
  }
  return internal::Invalid(
      "unknown dtype \"", absl::CHexEscape(name.substr(0, 64)),
      "\"; expected one of ",
      absl::StrJoin(AllDTypes(), ", ", [](std::string* out, DType dtype) {
        absl::StrAppend(out, DTypeName(dtype));
      }));
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

std::ostream& operator<<(std::ostream& out, DType dtype) {
  return out << DTypeName(dtype);
}

}  // namespace shardkit
