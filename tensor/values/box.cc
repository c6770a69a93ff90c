#include "shardkit/tensor/box.h"

#include <ostream>
#include <string>

#include "absl/strings/str_cat.h"

namespace shardkit {

std::string Box::ToString() const {
  return absl::StrCat("{offsets ", DimsToString(offsets), ", sizes ",
                      DimsToString(sizes), "}");
}

std::ostream& operator<<(std::ostream& out, const Box& box) {
  return out << box.ToString();
}

}  // namespace shardkit
