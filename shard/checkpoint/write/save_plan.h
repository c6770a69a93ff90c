#ifndef SHARDKIT_SHARD_CHECKPOINT_WRITE_SAVE_PLAN_H_
#define SHARDKIT_SHARD_CHECKPOINT_WRITE_SAVE_PLAN_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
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
  // How many further copies of it are fetched, to be compared with the first.
  int copies = 0;
  // If false, it is made of other tensors' pieces and must be regrouped.
  // `layout` then says only which ranks may write it.
  bool held = true;
};

absl::Status CheckNotPartial(const Layout& layout);

// Returns InvalidArgument for a Partial tensor, for what safetensors cannot
// hold, and for a reserved key.
absl::Status CheckSavable(absl::Span<const TensorToSave> tensors,
                          const std::map<std::string, std::string>& metadata);

// Decides which rank writes which box into which file, equally on every rank.
// Each box is written once, by the holder that has the fewest bytes so far.
//
// A name can appear once in a file, so a rank's boxes of one tensor go into
// different files. A tensor that would need too many is written in another
// layout (see regrouping.h), and all such tensors go into a rank's last file.
class SavePlan {
 public:
  static constexpr int kMaxFilesPerRank = 8;

  struct Regrouped {
    const TensorToSave* tensor;
    Layout layout;  // As it is written.
  };

  // Borrows `tensors`. `ranks` numbers the files, and includes every holder.
  // Fails as CheckSavable does.
  static absl::StatusOr<SavePlan> Create(
      absl::Span<const TensorToSave> tensors,
      absl::Span<const GlobalRank> ranks,
      const std::map<std::string, std::string>& metadata);

  // By name, the files of ranks[index].
  std::map<std::string, FilePlan> FilesOf(int index) const;

  const std::vector<Regrouped>& regrouped() const { return regrouped_; }

  // The name of the file for those, which the rank may or may not have.
  std::string RegroupedFileOf(int index) const {
    return FileName(index, kRegroupedFile);
  }

  // It lists every file, but with no size or checksum yet.
  const Manifest& manifest() const { return manifest_; }

 private:
  static constexpr int kRegroupedFile = -1;

  struct Piece {
    const TensorToSave* tensor;
    const Box* box;  // Null for the whole of an empty tensor.
    int file;        // From 0, or kRegroupedFile.
  };

  struct Writer {
    std::vector<Piece> pieces;
    double bytes = 0;
  };

  SavePlan() = default;

  Writer& WriterOf(GlobalRank rank) {
    return writers_[index_of_.at(rank.value())];
  }

  // Gives each box to one of its holders. Changes nothing, and returns false,
  // if a rank would have too many and the tensor can be regrouped.
  bool AddAsHeld(const TensorToSave& tensor);
  absl::Status AddRegrouped(const TensorToSave& tensor);
  std::string FileName(int index, int file) const;

  std::vector<Writer> writers_;
  std::unordered_map<int, size_t> index_of_;  // By global rank.
  std::vector<Regrouped> regrouped_;
  int files_as_held_ = 0;  // The most of any rank, without the regrouped one.
  std::map<std::string, std::string> metadata_;
  Manifest manifest_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_WRITE_SAVE_PLAN_H_
