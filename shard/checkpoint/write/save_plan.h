#ifndef SHARDKIT_SHARD_CHECKPOINT_WRITE_SAVE_PLAN_H_
#define SHARDKIT_SHARD_CHECKPOINT_WRITE_SAVE_PLAN_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/base/rank.h"
#include "shardkit/shard/checkpoint/format/safetensors/file_writer.h"
#include "shardkit/shard/checkpoint/format/shardkit/manifest.h"
#include "shardkit/shard/spec/layout.h"

namespace shardkit::internal {

struct TensorToSave {
  std::string name;
  DType dtype;
  Layout layout;
};

// Decides which rank writes which box into which file, equally on every rank.
// Each box is written once, by the holder that has the fewest bytes so far.
class SavePlan {
 public:
  // `ranks` numbers the files, and includes every holder. Returns
  // InvalidArgument for addends, and for what safetensors cannot hold.
  static absl::StatusOr<SavePlan> Create(
      absl::Span<const TensorToSave> tensors,
      absl::Span<const GlobalRank> ranks,
      const std::map<std::string, std::string>& metadata);

  // By name, the files of ranks[index]. A key can appear once in a file, so a
  // rank has as many as the most boxes that it writes of one tensor.
  std::map<std::string, FilePlan> FilesOf(int index) const;

  // It lists every file, but with no size or checksum yet.
  const Manifest& manifest() const { return manifest_; }

 private:
  struct Piece {
    const TensorToSave* tensor;
    int tile;  // Or -1 for the whole of an empty tensor.
    int file;
  };

  SavePlan() = default;
  std::string FileName(int index, int file) const;

  std::vector<std::vector<Piece>> pieces_;  // By writer. Borrows the tensors.
  int files_per_rank_ = 1;
  std::map<std::string, std::string> metadata_;
  Manifest manifest_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_WRITE_SAVE_PLAN_H_
