#include "shardkit/shard/checkpoint/saving/state_to_save.h"

#include <cstdint>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/format/shardkit/stored_state.h"
#include "shardkit/shard/internal/share_metadata.h"
#include "shardkit/shard/internal/tensor_factory.h"
#include "shardkit/shard/spec/layout.h"

namespace shardkit::internal {

absl::Status StateToSave::ShareSizes(absl::string_view operation) {
  if (!options_.rank_state) return absl::OkStatus();
  const auto size = static_cast<int64_t>(options_.rank_state->size());
  absl::StatusOr<std::string> own = std::string();
  const auto check = [&](Exchange&) {
    AppendInt(*own, size);
    if (size <= kMaxRankStateBytes) return absl::OkStatus();
    return Invalid("`rank_state` has ", size, " bytes, over the limit of ",
                   kMaxRankStateBytes, "; keep large data in tensors");
  };
  SHARDKIT_RETURN_IF_ERROR(group_.communicator().Run(
      operation, check, [&](Signature& signature) { Describe(signature); }));
  SHARDKIT_ASSIGN_OR_RETURN(
      sizes_, ShareMetadata(group_, operation, own, [](Signature&) {}));
  return absl::OkStatus();
}

absl::Status StateToSave::Build() {
  if (options_.values.empty() && !options_.rank_state) return absl::OkStatus();
  if (options_.format != SaveFormat::kPerRank) {
    return Invalid("`values` and `rank_state` need the format kPerRank");
  }
  if (!options_.values.empty()) {
    SHARDKIT_ASSIGN_OR_RETURN(metadata_[kValuesKey],
                              SerializeValues(options_.values));
  }
  return options_.rank_state ? BuildRankStates() : absl::OkStatus();
}

absl::Status StateToSave::BuildRankStates() {
  ShardedTensorMetadata all;
  std::string& sizes = metadata_[kRankStateSizesKey];
  int64_t total = 0;
  for (int i = 0; i < group_.size(); ++i) {
    const int64_t size = MetadataReader(sizes_[i]).Int();
    SHARDKIT_ASSIGN_OR_RETURN(
        ShardMetadata shard,
        ShardMetadata::Create({total}, {size}, Placement(group_.ranks()[i])));
    all.shards.push_back(std::move(shard));
    absl::StrAppend(&sizes, i == 0 ? "" : ",", size);
    total += size;
  }
  SHARDKIT_ASSIGN_OR_RETURN(all.shape, Shape::Create({total}));
  SHARDKIT_ASSIGN_OR_RETURN(Layout layout, LayoutOfValid(all));
  // A save only reads it.
  const std::string& bytes = *options_.rank_state;
  SHARDKIT_ASSIGN_OR_RETURN(
      const TensorView own,
      TensorView::Create(const_cast<char*>(bytes.data()), DType::kU8,
                         {static_cast<int64_t>(bytes.size())}));
  tensors_.emplace(
      kRankStatesName,
      TensorFactory::FromLocals(DType::kU8, std::move(layout),
                                group_.global_rank(), {Tensor::Borrow(own)}));
  return absl::OkStatus();
}

void StateToSave::Describe(Signature& signature) const {
  signature.Add("whether to save a `rank_state`",
                options_.rank_state ? "one" : "none");
  const auto json = metadata_.find(kValuesKey);
  if (json != metadata_.end() && signature.wants_text()) {
    for (const auto& [name, value] : options_.values) {
      signature.Explain(absl::StrCat("the value ", Quote(name)),
                        value.ToString());
    }
  }
  signature.Add("the values, by their checksum",
                json != metadata_.end() ? Checksum(json->second) : "none");
}

}  // namespace shardkit::internal
