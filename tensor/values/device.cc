#include "shardkit/tensor/device.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <new>
#include <ostream>
#include <string>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"

namespace shardkit {
namespace {

constexpr absl::string_view kTypes[] = {
    "cpu",    "cuda", "ipu",  "xpu",  "mkldnn", "opengl",        "opencl",
    "ideep",  "hip",  "ve",   "fpga", "maia",   "xla",           "lazy",
    "vulkan", "mps",  "meta", "hpu",  "mtia",   "privateuseone",
};

bool IsPlainNumber(absl::string_view text) {
  return !text.empty() && (text.size() == 1 || text[0] != '0') &&
         text.find_first_not_of("0123456789") == absl::string_view::npos;
}

}  // namespace

absl::StatusOr<Device> Device::Parse(absl::string_view text) try {
  const size_t colon = text.find(':');
  const auto* type =
      std::find(std::begin(kTypes), std::end(kTypes), text.substr(0, colon));
  if (type == std::end(kTypes)) {
    return internal::Invalid("device \"", absl::CHexEscape(text),
                             "\" has an unknown type; expected one of ",
                             absl::StrJoin(kTypes, ", "));
  }
  Device device;
  device.type_ = static_cast<int32_t>(type - std::begin(kTypes));
  if (colon == absl::string_view::npos) return device;

  const absl::string_view index = text.substr(colon + 1);
  if (!IsPlainNumber(index) || !absl::SimpleAtoi(index, &device.index_)) {
    return internal::Invalid("device \"", absl::CHexEscape(text),
                             "\" has a bad index; expected 0 to 2147483647, "
                             "with no sign or leading zero");
  }
  return device;
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

absl::string_view Device::type() const { return kTypes[type_]; }

std::string Device::ToString() const {
  return index_ < 0 ? std::string(type()) : absl::StrCat(type(), ":", index_);
}

std::ostream& operator<<(std::ostream& out, Device device) {
  return out << device.ToString();
}

}  // namespace shardkit
