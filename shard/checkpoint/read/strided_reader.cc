#include "shardkit/shard/checkpoint/read/strided_reader.h"

#include <algorithm>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/read/slabs.h"
#include "shardkit/tensor/kernels/byte_view.h"

namespace shardkit::internal {
namespace {

constexpr int64_t kTileBytes = 1 << 20;
// A tile keeps so many elements of a row, to write whole cache lines.
constexpr int64_t kShortestTileRow = 64;

// Cuts a box into tiles that fit the window. Each is read as the file has it,
// less any long gaps, and a strided copy then puts its elements in order.
class TileReader {
 public:
  TileReader(BlockReader& blocks, const StoredShard& shard, const Box& part,
             const TensorView& out, std::vector<std::byte>& window)
      : blocks_(blocks),
        shard_(shard),
        origin_(part.offsets),
        out_(out),
        window_(window),
        width_(BitWidth(out.dtype()) / 8) {
    for (int dim = 0; dim < part.ndim(); ++dim) {
      if (part.sizes[dim] == 1) continue;
      row_dim_ = dim;
      if (shard.strides[dim] > 0) order_.push_back(dim);
    }
    std::sort(order_.begin(), order_.end(), [&](int a, int b) {
      return shard.strides[a] < shard.strides[b];
    });
  }

  // Each level of the recursion halves a number of elements that fits 63 bits.
  absl::Status Read(const Box& tile) {
    // The innermost dimensions make one run of the file, as long as their gaps
    // are short. There is a run for each index in the others.
    size_t inner = 0;
    int64_t run = 1;
    for (; inner < order_.size(); ++inner) {
      const int64_t stride = shard_.strides[order_[inner]];
      const int64_t size = tile.sizes[order_[inner]];
      if (size > 1 && (stride - run) * width_ >= kSkipBytes) break;
      run += (size - 1) * stride;
    }
    Dims strides = shard_.strides;  // In the window.
    int64_t elements = run;
    for (size_t i = inner; i < order_.size(); ++i) {
      strides[order_[i]] = elements;
      elements = std::min(elements, kTileBytes + 1) *
                 std::min(tile.sizes[order_[i]], kTileBytes + 1);
    }
    if (elements * width_ > kTileBytes) return ReadInHalves(tile);

    window_.resize(std::max<size_t>(window_.size(), elements * width_));
    SHARDKIT_RETURN_IF_ERROR(ReadRuns(tile, inner, run, elements));
    SHARDKIT_ASSIGN_OR_RETURN(
        const TensorView from,
        TensorView::Create(window_.data(), out_.dtype(), tile.sizes, strides));
    SHARDKIT_ASSIGN_OR_RETURN(const TensorView to,
                              out_.Slice(RelativeTo(tile, origin_)));
    CopyUnchecked(from, to);
    return absl::OkStatus();
  }

 private:
  // Cuts the outermost dimension that it can, so the file is read in order.
  absl::Status ReadInHalves(Box tile) {
    const auto longer_than = [&](int64_t shortest_row) {
      return std::find_if(order_.rbegin(), order_.rend(), [&](int dim) {
        return tile.sizes[dim] > (dim == row_dim_ ? shortest_row : 1);
      });
    };
    const auto preferred = longer_than(2 * kShortestTileRow - 1);
    const int dim = preferred != order_.rend() ? *preferred : *longer_than(1);
    const int64_t size = tile.sizes[dim];
    tile.sizes[dim] = size / 2;
    SHARDKIT_RETURN_IF_ERROR(Read(tile));
    tile.offsets[dim] += size / 2;
    tile.sizes[dim] = size - size / 2;
    return Read(tile);
  }

  absl::Status ReadRuns(const Box& tile, size_t inner, int64_t run,
                        int64_t elements) {
    int64_t start = 0;
    for (int dim = 0; dim < tile.ndim(); ++dim)
      start += tile.offsets[dim] * shard_.strides[dim];
    for (int64_t number = 0; number * run < elements; ++number) {
      int64_t begin = start;
      int64_t rest = number;
      for (size_t i = inner; i < order_.size(); ++i) {
        begin += rest % tile.sizes[order_[i]] * shard_.strides[order_[i]];
        rest /= tile.sizes[order_[i]];
      }
      SHARDKIT_RETURN_IF_ERROR(
          blocks_.Read(shard_, begin * width_, (begin + run) * width_,
                       window_.data() + number * run * width_));
    }
    return absl::OkStatus();
  }

  BlockReader& blocks_;
  const StoredShard& shard_;
  const Dims& origin_;
  const TensorView& out_;
  std::vector<std::byte>& window_;
  const int64_t width_;
  // The dimensions that move through the file, by rising stride.
  absl::InlinedVector<int, 4> order_;
  int row_dim_ = -1;  // The last that has several elements.
};

}  // namespace

absl::Status ReadStrided(BlockReader& blocks, const StoredShard& shard,
                         const Box& part, const TensorView& out,
                         std::vector<std::byte>& window) {
  return TileReader(blocks, shard, part, out, window).Read(part);
}

}  // namespace shardkit::internal
