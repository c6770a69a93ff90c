#ifndef SHARDKIT_SHARD_CHECKPOINT_VIEW_MAPPED_READER_H_
#define SHARDKIT_SHARD_CHECKPOINT_VIEW_MAPPED_READER_H_

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/shard/checkpoint/view/tensor_reader.h"
#include "shardkit/shard/mapping/lowering.h"
#include "shardkit/shard/plan/mapped_piece.h"

namespace shardkit::internal {

// Reads a mapping's results, by reading just the pieces of its sources that
// they need. A piece that only changes its place is read straight into it.
// Others pass through a slab that stays in the processor's cache.
class MappedReader final : public TensorReader {
 public:
  MappedReader(const LoweredMapping& lowered,
               std::unique_ptr<TensorReader> sources)
      : lowered_(lowered), sources_(std::move(sources)) {}

  absl::Status Read(absl::Span<const ReadPart> parts,
                    const std::set<std::string>& skipped) override;
  absl::Status ReadSlab(const std::string& name, const Box& slab,
                        const TensorView& out) override;
  absl::Status ForEachSlab(const std::string& name, absl::Span<const Box> boxes,
                           ConsumeSlab consume, SlabUse use) override;
  int64_t SlabBytesOf(const std::string& name) const override;
  int64_t bytes_read() const override { return sources_->bytes_read(); }

 private:
  // A piece that reaches into a part.
  struct Need {
    const MappedPiece* piece;
    const ReadPart* part;
  };
  struct Transfer;

  absl::Status ReadNeeds(std::vector<Need> needs,
                         const std::set<std::string>& skipped);
  absl::StatusOr<bool> TryReadingInPlace(const LoweredMapping::Source& source,
                                         absl::Span<const Transfer> transfers);
  absl::Status ReadSource(const LoweredMapping::Source& source,
                          absl::Span<const Transfer> transfers);
  absl::Status CheckCopies(const LoweredTensor& tensor, const ReadPart& part);

  const LoweredMapping& lowered_;
  const std::unique_ptr<TensorReader> sources_;
  SlabBuffer result_slab_;
  SlabBuffer copy_slab_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_CHECKPOINT_VIEW_MAPPED_READER_H_
