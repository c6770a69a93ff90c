#include "shardkit/shard/checkpoint/write/save_plan.h"

#include <algorithm>
#include <cstddef>
#include <set>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/file_names.h"
#include "shardkit/shard/checkpoint/read/catalog.h"
#include "shardkit/shard/checkpoint/write/regrouping.h"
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

absl::Status CheckTensorSavable(const TensorToSave& tensor) {
  SHARDKIT_RETURN_IF_ERROR(CheckNotPartial(tensor.layout));
  if (tensor.dtype == DType::kC128)
    return Invalid("safetensors has no C128 dtype");
  if (tensor.name == "__metadata__")
    return Invalid("safetensors reserves that name");
  if (!IsUtf8(tensor.name)) return Invalid("its name is not valid UTF-8");
  return absl::OkStatus();
}

double BytesIn(const Box& box, DType dtype) {
  return static_cast<double>(box.num_elements()) * BitWidth(dtype) / 8;
}

}  // namespace

absl::Status CheckNotPartial(const Layout& layout) {
  if (layout.tiling().addends == 1) return absl::OkStatus();
  return Invalid(
      "it is Partial, so its ranks hold addends and not its value; "
      "Redistribute it to Shard or Replicate first");
}

absl::Status CheckSavable(absl::Span<const TensorToSave> tensors,
                          const std::map<std::string, std::string>& metadata) {
  for (const auto& [key, value] : metadata) {
    if (IsReservedKey(key))
      return Invalid("the metadata key ", Quote(key), " is reserved");
  }
  for (const TensorToSave& tensor : tensors) {
    const absl::Status status = CheckTensorSavable(tensor);
    if (!status.ok()) return Annotate(status, "tensor ", Quote(tensor.name));
  }
  return absl::OkStatus();
}

absl::StatusOr<SavePlan> SavePlan::Create(
    absl::Span<const TensorToSave> tensors, absl::Span<const GlobalRank> ranks,
    const std::map<std::string, std::string>& metadata) {
  SHARDKIT_RETURN_IF_ERROR(CheckSavable(tensors, metadata));
  SavePlan plan;
  plan.metadata_ = metadata;
  plan.metadata_.try_emplace("format", "pt");
  plan.writers_.resize(ranks.size());
  for (size_t i = 0; i < ranks.size(); ++i)
    plan.index_of_[ranks[i].value()] = i;

  for (const TensorToSave& tensor : tensors) {
    const absl::Status status = tensor.held && plan.AddAsHeld(tensor)
                                    ? absl::OkStatus()
                                    : plan.AddRegrouped(tensor);
    if (!status.ok()) return Annotate(status, "tensor ", Quote(tensor.name));
    plan.manifest_.tensors[tensor.name] = {tensor.dtype, tensor.layout.shape()};
  }

  double total_bytes = 0;
  for (int index = 0; index < static_cast<int>(ranks.size()); ++index) {
    const Writer& writer = plan.writers_[index];
    total_bytes += writer.bytes;
    std::set<int> files;
    for (const Piece& piece : writer.pieces) files.insert(piece.file);
    // The first rank always has a file, to hold the metadata.
    if (index == 0 && files.empty()) files.insert(0);
    for (const int file : files) {
      plan.manifest_.files.try_emplace(plan.FileName(index, file));
    }
  }
  plan.manifest_.block_bytes = ChooseBlockBytes(total_bytes);
  return plan;
}

bool SavePlan::AddAsHeld(const TensorToSave& tensor) {
  const Tiling& tiling = tensor.layout.tiling();
  if (tiling.tiles.empty()) writers_[0].pieces.push_back({&tensor, nullptr, 0});
  const bool can_regroup = CanRegroup(tensor.dtype, tensor.layout);
  int files = 1;
  std::vector<Writer*> chosen;
  for (const Tile& tile : tiling.tiles) {
    const absl::Span<const Holder> holders = tiling.HoldersOf(tile);
    Writer* writer = &WriterOf(holders.front().rank);
    for (const Holder& holder : holders.subspan(1)) {
      Writer& other = WriterOf(holder.rank);
      if (other.bytes < writer->bytes) writer = &other;
    }
    std::vector<Piece>& pieces = writer->pieces;
    const int file = !pieces.empty() && pieces.back().tensor == &tensor
                         ? pieces.back().file + 1
                         : 0;
    // The last file is kept for regrouped tensors.
    if (file == kMaxFilesPerRank - 1 && can_regroup) {
      for (Writer* undone : chosen) {
        undone->bytes -= BytesIn(*undone->pieces.back().box, tensor.dtype);
        undone->pieces.pop_back();
      }
      return false;
    }
    pieces.push_back({&tensor, &tile.box, file});
    writer->bytes += BytesIn(tile.box, tensor.dtype);
    chosen.push_back(writer);
    files = std::max(files, file + 1);
  }
  files_as_held_ = std::max(files_as_held_, files);
  return true;
}

absl::Status SavePlan::AddRegrouped(const TensorToSave& tensor) {
  std::vector<GlobalRank> holders;
  for (const LocalTensor& local : tensor.layout.tiling().locals) {
    if (holders.empty() || holders.back() != local.rank) {
      holders.push_back(local.rank);
    }
  }
  std::sort(holders.begin(), holders.end(), [&](GlobalRank a, GlobalRank b) {
    return std::pair(WriterOf(a).bytes, a) < std::pair(WriterOf(b).bytes, b);
  });
  SHARDKIT_ASSIGN_OR_RETURN(
      Layout layout,
      RegroupedLayout(tensor.dtype, tensor.layout.shape(), std::move(holders)));
  regrouped_.push_back({&tensor, std::move(layout)});
  const Tiling& tiling = regrouped_.back().layout.tiling();
  for (const Tile& tile : tiling.tiles) {
    Writer& writer = WriterOf(tiling.HoldersOf(tile).front().rank);
    writer.pieces.push_back({&tensor, &tile.box, kRegroupedFile});
    writer.bytes += BytesIn(tile.box, tensor.dtype);
  }
  return absl::OkStatus();
}

std::string SavePlan::FileName(int index, int file) const {
  const int number = (file == kRegroupedFile ? files_as_held_ : file) + 1;
  const int count = std::max(files_as_held_ + (regrouped_.empty() ? 0 : 1), 1);
  return NumberedName{RankStem(index), number, count}.ToString();
}

std::map<std::string, FilePlan> SavePlan::FilesOf(int index) const {
  const FilePlan blank = {
      {}, metadata_, manifest_.block_bytes, AtomicFile::Mode::kPart};
  std::map<int, FilePlan> files;
  for (const auto& [tensor, box, file] : writers_[index].pieces) {
    files.try_emplace(file, blank).first->second.shards[tensor->name] = {
        tensor->dtype,
        box != nullptr ? *box : Box::Whole(tensor->layout.shape())};
  }
  if (index == 0 && files.empty()) files.emplace(0, blank);
  std::map<std::string, FilePlan> named;
  for (auto& [file, plan] : files)
    named[FileName(index, file)] = std::move(plan);
  return named;
}

}  // namespace shardkit::internal
