#include "shardkit/shard/checkpoint/training_state.h"

#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/catalog/catalog.h"
#include "shardkit/shard/checkpoint/catalog/take_state.h"
#include "shardkit/shard/checkpoint/format/shardkit/stored_state.h"
#include "shardkit/shard/checkpoint/loading/shared_catalog.h"
#include "shardkit/shard/checkpoint/read/shard_reader.h"
#include "shardkit/shard/checkpoint/view/view.h"
#include "shardkit/shard/internal/agree.h"

namespace shardkit {
namespace {

absl::Status NoRankState() {
  return absl::NotFoundError("the checkpoint was saved with no `rank_state`");
}

absl::StatusOr<std::string> RankStateIn(const internal::Catalog& catalog,
                                        int index) {
  std::string bytes;
  const absl::Status status = internal::CatchExceptions([&] {
    const std::vector<int64_t> sizes = internal::RankStateSizes(catalog);
    if (sizes.empty()) return NoRankState();
    if (index < 0 || index >= static_cast<int>(sizes.size())) {
      return absl::OutOfRangeError(absl::StrCat(
          "the checkpoint has the state of ranks 0 to ", sizes.size() - 1));
    }
    const Box box = {
        {std::accumulate(sizes.begin(), sizes.begin() + index, int64_t{0})},
        {sizes[index]}};
    bytes.resize(sizes[index]);
    SHARDKIT_ASSIGN_OR_RETURN(
        const TensorView out,
        TensorView::Create(bytes.data(), DType::kU8, box.sizes));
    return internal::ShardReader(catalog).Read(internal::kRankStatesName, {box},
                                               {out});
  });
  if (status.ok()) return bytes;
  return internal::Annotate(status, "reading the state of rank ", index);
}

absl::StatusOr<TrainingState> StateFor(const ProcessGroup& group,
                                       const internal::Catalog& catalog) {
  TrainingState state;
  state.values = catalog.values;
  state.saved_ranks =
      static_cast<int>(internal::RankStateSizes(catalog).size());
  if (state.saved_ranks == group.size()) {
    SHARDKIT_ASSIGN_OR_RETURN(state.rank_state,
                              RankStateIn(catalog, group.rank().value()));
  } else if (state.saved_ranks == 0) {
    state.rank_state = NoRankState();
  } else {
    state.rank_state = absl::FailedPreconditionError(absl::StrCat(
        "the checkpoint has the state of each rank in a group of ",
        state.saved_ranks, ", but this group has ", group.size(),
        "; make new state, or divide the old, which ReadRankState gives"));
  }
  return state;
}

}  // namespace

absl::StatusOr<TrainingState> LoadTrainingState(const ProcessGroup& group,
                                                const std::string& path) {
  constexpr char kOperation[] = "LoadTrainingState";
  SHARDKIT_ASSIGN_OR_RETURN(const std::string shared,
                            internal::ShareCatalog(group, kOperation, path));
  internal::CheckpointView::Pointer view;
  TrainingState state;
  const auto read = [&] {
    SHARDKIT_ASSIGN_OR_RETURN(
        view,
        internal::CheckpointView::Of(path, internal::CatalogFor(path, shared)));
    SHARDKIT_ASSIGN_OR_RETURN(state, StateFor(group, *view->catalog));
    return absl::OkStatus();
  };
  const auto describe = [&](internal::Signature& signature) {
    for (const auto& file : view->catalog->files) {
      signature.Add("the checkpoint's next file, by its header's checksum",
                    file.header_checksum);
    }
  };
  SHARDKIT_RETURN_IF_ERROR(
      internal::DoAndAgree(group, kOperation, read, describe));
  return state;
}

absl::StatusOr<std::string> ReadRankState(const Checkpoint& checkpoint,
                                          GroupRank rank) {
  return RankStateIn(internal::CatalogOf(checkpoint), rank.value());
}

}  // namespace shardkit
