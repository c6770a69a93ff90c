#ifndef SHARDKIT_SHARD_SPEC_JOIN_STRINGS_H_
#define SHARDKIT_SHARD_SPEC_JOIN_STRINGS_H_

#include <string>

#include "absl/strings/str_join.h"

namespace shardkit::internal {

// The ToString() of each item, with commas between. absl::StreamFormatter would
// silently cut the text short if memory ran out, since streams catch
// exceptions.
template <typename Items>
std::string JoinStrings(const Items& items) {
  return absl::StrJoin(items, ", ", [](std::string* out, const auto& item) {
    out->append(item.ToString());
  });
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_SPEC_JOIN_STRINGS_H_
