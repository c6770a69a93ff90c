#include "shardkit/tensor/float16.h"

#include <ostream>
#include <string>

#include "absl/strings/str_cat.h"

namespace shardkit {

static_assert(sizeof(Float16) == 2 && sizeof(BFloat16) == 2);

std::string Float16::ToString() const {
  return absl::StrCat(static_cast<float>(*this));
}

std::string BFloat16::ToString() const {
  return absl::StrCat(static_cast<float>(*this));
}

std::ostream& operator<<(std::ostream& out, Float16 value) {
  return out << value.ToString();
}

std::ostream& operator<<(std::ostream& out, BFloat16 value) {
  return out << value.ToString();
}

}  // namespace shardkit
