#include "shardkit/shard/checkpoint/format/pytorch/sharding_info.h"

#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/json.h"
#include "shardkit/shard/checkpoint/io/damaged.h"

namespace shardkit::internal {

absl::StatusOr<ShardingInfo> ParseShardingInfo(absl::string_view json) {
  ShardingInfo info;
  SHARDKIT_RETURN_IF_ERROR(
      VisitJson(json, [&](JsonPath path, const JsonValue& value) {
        if (path.size() != 2 || path[1] != "saved_offsets")
          return absl::OkStatus();
        const auto* offsets = std::get_if<Dims>(&value);
        if (offsets == nullptr) {
          return Damaged("the offsets of tensor ", Quote(path[0]),
                         " are not a list of integers from 0 to 2^63 - 1");
        }
        info[path[0]] = *offsets;
        return absl::OkStatus();
      }));
  return info;
}

std::string SerializeShardingInfo(const ShardingInfo& info) {
  const auto entry = [](std::string* out, const auto& shard) {
    absl::StrAppend(out, QuoteJson(shard.first), R"(:{"saved_offsets":[)",
                    absl::StrJoin(shard.second, ","), "]}");
  };
  return absl::StrCat("{", absl::StrJoin(info, ",", entry), "}");
}

}  // namespace shardkit::internal
