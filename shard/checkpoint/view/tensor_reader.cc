#include "shardkit/shard/checkpoint/view/tensor_reader.h"

#include <cstddef>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/read/shard_reader.h"
#include "shardkit/shard/checkpoint/view/mapped_reader.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {
namespace {

class StoredReader final : public TensorReader {
 public:
  explicit StoredReader(const Catalog& catalog) : shards_(catalog) {}

  absl::Status Read(absl::Span<const ReadPart> parts,
                    const std::set<std::string>& skipped) override {
    std::vector<Box> boxes;
    std::vector<TensorView> outs;
    for (size_t i = 0; i < parts.size();) {
      const std::string* name = parts[i].name;
      boxes.clear();
      outs.clear();
      for (; i < parts.size() && parts[i].name == name; ++i) {
        boxes.push_back(parts[i].box);
        outs.push_back(parts[i].out);
      }
      if (skipped.count(*name) > 0) continue;
      SHARDKIT_RETURN_IF_ERROR(shards_.Read(*name, boxes, outs));
    }
    return absl::OkStatus();
  }

  absl::Status ReadSlab(const std::string& name, const Box& slab,
                        const TensorView& out) override {
    return shards_.ReadSlab(name, slab, out);
  }

  absl::Status ForEachSlab(const std::string& name, absl::Span<const Box> boxes,
                           ConsumeSlab consume, SlabUse use) override {
    return shards_.ForEachSlab(name, boxes, consume, use);
  }

  int64_t SlabBytesOf(const std::string&) const override { return kSlabBytes; }
  int64_t bytes_read() const override { return shards_.bytes_read(); }

 private:
  ShardReader shards_;
};

}  // namespace

absl::Status AddLocalParts(const std::string& name, const Layout& layout,
                           GlobalRank rank, absl::Span<const Tensor> locals,
                           std::vector<ReadPart>& parts) {
  const Tiling& tiling = layout.tiling();
  for (const Holding& holding : tiling.HoldingsOf(rank)) {
    const Tile& tile = tiling.tiles[holding.tile];
    const Holder& holder = tiling.HoldersOf(tile)[holding.position];
    const absl::StatusOr<Tensor> out =
        locals[holder.local].Slice({holder.local_offsets, tile.box.sizes});
    if (!out.ok()) return Annotate(out.status(), "tensor ", Quote(name));
    parts.push_back({&name, tile.box, *out});
  }
  return absl::OkStatus();
}

std::unique_ptr<TensorReader> TensorReader::Of(const CheckpointView& view) {
  if (view.base == nullptr)
    return std::make_unique<StoredReader>(*view.catalog);
  return std::make_unique<MappedReader>(view.lowered, Of(*view.base));
}

}  // namespace shardkit::internal
