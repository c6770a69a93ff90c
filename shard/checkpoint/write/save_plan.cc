#include "shardkit/shard/checkpoint/write/save_plan.h"

#include <algorithm>
#include <cstddef>

#include "absl/container/flat_hash_map.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/checkpoint/read/catalog.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {
namespace {

// Small blocks let a reader skip more, but every reader loads every checksum.
int64_t ChooseBlockBytes(double total_bytes) {
  constexpr int64_t kLargest = 4 << 20;
  constexpr double kManyBlocks = 1 << 18;
  int64_t block = 64 << 10;
  while (block < kLargest &&
         total_bytes > kManyBlocks * static_cast<double>(block))
    block *= 2;
  return block;
}

absl::Status CheckSavable(const TensorToSave& tensor) {
  if (tensor.layout.tiling().addends > 1) {
    return Invalid(
        "it is Partial, so its ranks hold addends and not its value; "
        "Redistribute it to Shard or Replicate first");
  }
  if (tensor.dtype == DType::kC128)
    return Invalid("safetensors has no C128 dtype");
  if (tensor.name == "__metadata__")
    return Invalid("safetensors reserves that name");
  if (!IsUtf8(tensor.name)) return Invalid("its name is not valid UTF-8");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<SavePlan> SavePlan::Create(
    absl::Span<const TensorToSave> tensors, absl::Span<const GlobalRank> ranks,
    const std::map<std::string, std::string>& metadata) {
  SavePlan plan;
  for (const auto& [key, value] : metadata) {
    if (IsReservedKey(key))
      return Invalid("the metadata key ", Quote(key), " is reserved");
  }
  plan.metadata_ = metadata;
  plan.metadata_.try_emplace("format", "pt");
  plan.pieces_.resize(ranks.size());

  absl::flat_hash_map<GlobalRank, size_t> index_of;
  for (size_t i = 0; i < ranks.size(); ++i) index_of[ranks[i]] = i;
  std::vector<double> load(ranks.size());
  double total_bytes = 0;
  for (const TensorToSave& tensor : tensors) {
    const absl::Status status = CheckSavable(tensor);
    if (!status.ok()) return Annotate(status, "tensor ", Quote(tensor.name));
    const Tiling& tiling = tensor.layout.tiling();
    plan.manifest_.tensors[tensor.name] = {tensor.dtype, tiling.shape};
    if (tiling.tiles.empty()) plan.pieces_[0].push_back({&tensor, -1, 0});
    for (size_t tile = 0; tile < tiling.tiles.size(); ++tile) {
      size_t writer = ranks.size();
      for (const Holder& holder : tiling.HoldersOf(tiling.tiles[tile])) {
        const size_t index = index_of.at(holder.rank);
        if (writer == ranks.size() || load[index] < load[writer])
          writer = index;
      }
      const double bytes =
          static_cast<double>(tiling.tiles[tile].box.num_elements()) *
          BitWidth(tensor.dtype) / 8;
      load[writer] += bytes;
      total_bytes += bytes;
      std::vector<Piece>& pieces = plan.pieces_[writer];
      const int file = !pieces.empty() && pieces.back().tensor == &tensor
                           ? pieces.back().file + 1
                           : 0;
      pieces.push_back({&tensor, static_cast<int>(tile), file});
      plan.files_per_rank_ = std::max(plan.files_per_rank_, file + 1);
    }
  }
  plan.manifest_.block_bytes = ChooseBlockBytes(total_bytes);
  for (size_t index = 0; index < ranks.size(); ++index) {
    int files = index == 0 ? 1 : 0;
    for (const Piece& piece : plan.pieces_[index])
      files = std::max(files, piece.file + 1);
    for (int file = 0; file < files; ++file) {
      plan.manifest_.files.try_emplace(
          plan.FileName(static_cast<int>(index), file));
    }
  }
  return plan;
}

std::string SavePlan::FileName(int index, int file) const {
  return NumberedName{RankStem(index), file + 1, files_per_rank_}.ToString();
}

std::map<std::string, FilePlan> SavePlan::FilesOf(int index) const {
  const FilePlan blank = {{}, metadata_, manifest_.block_bytes};
  // The first file is always there, to hold the metadata.
  std::vector<FilePlan> files(index == 0 ? 1 : 0, blank);
  for (const auto& [tensor, tile, file] : pieces_[index]) {
    if (file == static_cast<int>(files.size())) files.push_back(blank);
    const Tiling& tiling = tensor->layout.tiling();
    files[file].shards[tensor->name] = {
        tensor->dtype,
        tile < 0 ? Box::Whole(tiling.shape) : tiling.tiles[tile].box};
  }
  std::map<std::string, FilePlan> named;
  for (size_t file = 0; file < files.size(); ++file) {
    named[FileName(index, static_cast<int>(file))] = std::move(files[file]);
  }
  return named;
}

}  // namespace shardkit::internal
