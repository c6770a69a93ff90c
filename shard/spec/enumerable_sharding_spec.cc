#include "shardkit/shard/spec/enumerable_sharding_spec.h"

#include <ostream>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/spec/join_strings.h"

namespace shardkit {

using internal::PastEnd;

absl::StatusOr<EnumerableShardingSpec> EnumerableShardingSpec::Create(
    std::vector<ShardMetadata> shards) {
  return internal::CatchExceptions(
      [&]() -> absl::StatusOr<EnumerableShardingSpec> {
        SHARDKIT_RETURN_IF_ERROR(internal::Annotate(
            internal::CheckDisjoint(shards), "EnumerableShardingSpec"));
        return EnumerableShardingSpec(std::move(shards), PastEnd::kRefuse);
      });
}

absl::StatusOr<EnumerableShardingSpec> EnumerableShardingSpec::FromMetadata(
    const ShardedTensorMetadata& metadata) {
  return internal::CatchExceptions(
      [&]() -> absl::StatusOr<EnumerableShardingSpec> {
        SHARDKIT_RETURN_IF_ERROR(metadata.Validate());
        // Empty shards past the end are allowed only if this metadata has one.
        // In all other cases the result must equal the spec that Create
        // returns.
        const bool inside =
            internal::CheckCover(metadata.shards, metadata.shape,
                                 PastEnd::kRefuse)
                .ok();
        return EnumerableShardingSpec(
            metadata.shards, inside ? PastEnd::kRefuse : PastEnd::kAllow);
      });
}

absl::StatusOr<ShardedTensorMetadata> EnumerableShardingSpec::BuildMetadata(
    const Shape& shape, TensorProperties properties) const {
  return internal::CatchExceptions(
      [&]() -> absl::StatusOr<ShardedTensorMetadata> {
        SHARDKIT_RETURN_IF_ERROR(
            internal::Annotate(internal::CheckCover(shards_, shape, past_end_),
                               "EnumerableShardingSpec"));
        return ShardedTensorMetadata{shape, properties, shards_};
      });
}

std::string EnumerableShardingSpec::ToString() const {
  return absl::StrCat("EnumerableShardingSpec(", internal::JoinStrings(shards_),
                      ")");
}

std::ostream& operator<<(std::ostream& out,
                         const EnumerableShardingSpec& spec) {
  return out << spec.ToString();
}

}  // namespace shardkit
