#include "shardkit/shard/checkpoint/read/shard_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/string_view.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/io/damaged.h"
#include "shardkit/shard/checkpoint/io/quoting.h"
#include "shardkit/shard/spec/tiling.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/kernels/byte_view.h"

namespace shardkit::internal {
namespace {

constexpr int64_t kWindowBytes = 512 << 10;
constexpr int64_t kSlabBytes = 4 << 20;
constexpr size_t kMaxOpenFiles = 64;
// The disk reads whole pages, so skipping less would save nothing.
constexpr int64_t kSkipBytes = 4096;

Box RelativeTo(Box box, const Dims& origin) {
  for (int dim = 0; dim < box.ndim(); ++dim) box.offsets[dim] -= origin[dim];
  return box;
}

// Where the bytes of a box lie in a contiguous shard: in runs of equal length.
class Runs {
 public:
  static absl::StatusOr<Runs> Create(const Dims& extents, const Box& box,
                                     DType dtype) {
    const int bits = BitWidth(dtype);
    bool whole = true;
    const auto to_bytes = [&](int64_t elements) {
      whole = whole && elements % 8 * bits % 8 == 0;
      return ElementsToBytes(elements, bits);
    };
    Runs runs;
    int64_t stride = 1;
    int64_t run = 1;
    int64_t start = 0;
    for (int dim = box.ndim() - 1; dim >= 0; --dim) {
      if (run == stride) {
        run *= box.sizes[dim];
      } else if (box.sizes[dim] > 1) {
        runs.axes_.push_back({box.sizes[dim], to_bytes(stride)});
      }
      start += box.offsets[dim] * stride;
      stride *= extents[dim];
    }
    runs.start_ = to_bytes(start);
    runs.length_ = to_bytes(run);
    if (whole) return runs;
    return Invalid("the box ", box.ToString(), " cuts ", DTypeName(dtype),
                   DimsToString(extents), " inside a byte");
  }

  // The rest of the run that holds the box's byte number `at`.
  Interval From(int64_t at) const {
    int64_t index = at / length_;
    Interval rest = {start_ + at % length_, length_ - at % length_};
    for (const Step& axis : axes_) {
      rest.offset += index % axis.count * axis.stride;
      index /= axis.count;
    }
    return rest;
  }

 private:
  struct Step {
    int64_t count;
    int64_t stride;
  };

  std::vector<Step> axes_;  // Innermost first.
  int64_t start_ = 0;
  int64_t length_ = 0;
};

// The sizes of the slabs that a box is cut into: 1 in the outer dimensions,
// whole in the inner ones, and never ending inside a byte.
Dims SlabSizes(const Box& box, DType dtype, int64_t limit_bytes) {
  const int bits = BitWidth(dtype);
  const int64_t limit = limit_bytes * 8 / bits;
  Dims sizes = box.sizes;
  int64_t inner = box.num_elements();
  for (int dim = 0; dim < box.ndim() && inner > limit; ++dim) {
    inner /= sizes[dim];
    const int64_t step = inner % 8 * bits % 8 == 0 ? 1 : 4;
    sizes[dim] =
        std::min(sizes[dim], std::max(limit / inner / step, int64_t{1}) * step);
    if (step > 1) break;
  }
  return sizes;
}

}  // namespace

absl::StatusOr<const InputFile*> ShardReader::File(size_t number) {
  if (const auto found = open_.find(number); found != open_.end())
    return &found->second;
  if (open_.size() == kMaxOpenFiles) open_.clear();
  SHARDKIT_ASSIGN_OR_RETURN(InputFile file,
                            InputFile::Open(catalog_.PathOf(number)));
  if (!(file.stamp() == catalog_.files[number].stamp)) {
    return Damaged("the file has changed since the checkpoint was opened");
  }
  return &open_.emplace(number, std::move(file)).first->second;
}

// Reads the shard's bytes [begin, end), which are whole blocks.
absl::Status ShardReader::ReadBlocks(const StoredShard& shard, int64_t begin,
                                     int64_t end, std::byte* out) {
  SHARDKIT_ASSIGN_OR_RETURN(const InputFile* file, File(shard.file));
  SHARDKIT_RETURN_IF_ERROR(
      file->Read(shard.position + begin, end - begin, out));
  const int64_t block = catalog_.block_bytes;
  if (block == 0) return absl::OkStatus();
  const absl::string_view data(reinterpret_cast<const char*>(out), end - begin);
  const absl::string_view checksums = catalog_.files[shard.file].checksums;
  for (int64_t at = begin; at < end; at += block) {
    const absl::string_view bytes = data.substr(at - begin, block);
    const std::string found = Checksum(bytes);
    const absl::string_view expected = checksums.substr(
        (shard.first_block + at / block) * kChecksumDigits, kChecksumDigits);
    if (found == expected) continue;
    return Damaged("the ", bytes.size(), " bytes from byte ",
                   shard.position + at, " have the checksum ", found,
                   "; expected ", Escape(expected));
  }
  return absl::OkStatus();
}

absl::Status ShardReader::ReadPart(const StoredShard& shard, const Box& part,
                                   const TensorView& out) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const Runs runs,
      Runs::Create(shard.box.sizes, RelativeTo(part, shard.box.offsets),
                   out.dtype()));
  const ByteView target(out);
  const int64_t block = std::max<int64_t>(catalog_.block_bytes, 1);
  const int64_t window = CountBlocks(kWindowBytes, block) * block;
  const auto round_down = [&](int64_t at) { return at / block * block; };
  const auto round_up = [&](int64_t at) {
    return std::min(round_down(at + block - 1), shard.bytes);
  };

  for (int64_t done = 0; done < target.size();) {
    const Interval first = runs.From(done);
    const int64_t begin = round_down(first.offset);
    int64_t limit = std::min(begin + window, shard.bytes);

    // The whole blocks of a long run go straight to their place.
    if (target.contiguous() != nullptr &&
        first.size >= std::max(block, 4 * kSkipBytes)) {
      if (begin == first.offset) {
        const int64_t run_end = begin + first.size;
        const int64_t end = run_end >= limit ? limit : round_down(run_end);
        SHARDKIT_RETURN_IF_ERROR(
            ReadBlocks(shard, begin, end, target.contiguous() + done));
        done += end - begin;
        continue;
      }
      limit = round_up(first.offset);
    }

    // Otherwise one read takes the runs that lie close together.
    int64_t end = begin;
    int64_t stop = done;
    while (stop < target.size()) {
      const Interval run = runs.From(stop);
      if (run.offset >= limit || round_down(run.offset) - end >= kSkipBytes)
        break;
      const int64_t count = std::min(run.size, limit - run.offset);
      end = round_up(run.offset + count);
      stop += count;
    }
    if (static_cast<int64_t>(window_.size()) < end - begin)
      window_.resize(end - begin);
    SHARDKIT_RETURN_IF_ERROR(ReadBlocks(shard, begin, end, window_.data()));
    while (done < stop) {
      const Interval run = runs.From(done);
      const int64_t count = std::min(run.size, stop - done);
      target.Unpack(done, count, window_.data() + (run.offset - begin));
      done += count;
    }
  }
  return absl::OkStatus();
}

absl::Status ShardReader::Read(const std::string& name, const Box& box,
                               const TensorView& out) {
  if (box.empty()) return absl::OkStatus();
  if (out.device().is_cuda()) {
    return Stream(name, box, [&](const Box& slab, const ConstTensorView& data) {
      const absl::StatusOr<TensorView> part =
          out.Slice(RelativeTo(slab, box.offsets));
      return Annotate(part.ok() ? Copy(data, *part) : part.status(), "tensor ",
                      Quote(name));
    });
  }
  const StoredTensor& tensor = catalog_.tensors.at(name);
  absl::Status status;
  tensor.index->ForEachOverlap(box, [&](int index) {
    if (!status.ok()) return;
    const StoredShard& shard = tensor.shards[index];
    const Box part = Intersect(box, shard.box);
    const absl::StatusOr<TensorView> view =
        out.Slice(RelativeTo(part, box.offsets));
    status = view.ok() ? ReadPart(shard, part, *view) : view.status();
    if (status.ok()) return;
    status = Annotate(status, "reading tensor ", Quote(name), " from ",
                      Quote(catalog_.PathOf(shard.file)));
  });
  return status;
}

absl::Status ShardReader::ReadLocals(const std::string& name,
                                     const Layout& layout, GlobalRank rank,
                                     absl::Span<const Tensor> locals) {
  const Tiling& tiling = layout.tiling();
  for (const Holding& holding : tiling.HoldingsOf(rank)) {
    const Tile& tile = tiling.tiles[holding.tile];
    const Holder& holder = tiling.HoldersOf(tile)[holding.position];
    const absl::StatusOr<Tensor> out =
        locals[holder.local].Slice({holder.local_offsets, tile.box.sizes});
    if (!out.ok()) return Annotate(out.status(), "tensor ", Quote(name));
    SHARDKIT_RETURN_IF_ERROR(Read(name, tile.box, *out));
  }
  return absl::OkStatus();
}

absl::Status ShardReader::Stream(const std::string& name, const Box& box,
                                 Consume consume) {
  if (box.empty()) return absl::OkStatus();
  const DType dtype = catalog_.tensors.at(name).dtype;
  const Dims sizes =
      SlabSizes(box, dtype, std::max(kSlabBytes, 4 * catalog_.block_bytes));
  Box slab = {box.offsets, sizes};
  const int64_t bytes = ElementsToBytes(slab.num_elements(), BitWidth(dtype));
  if (slab_.num_bytes() < bytes || slab_.num_bytes() == 0) {
    SHARDKIT_ASSIGN_OR_RETURN(
        slab_, Tensor::Empty(DType::kU8, {std::max(bytes, kSlabBytes)}));
  }
  while (true) {
    const absl::StatusOr<TensorView> view =
        TensorView::Create(slab_.data(), dtype, slab.sizes);
    if (!view.ok()) return Annotate(view.status(), "tensor ", Quote(name));
    SHARDKIT_RETURN_IF_ERROR(Read(name, slab, *view));
    SHARDKIT_RETURN_IF_ERROR(consume(slab, *view));
    int dim = box.ndim() - 1;
    for (; dim >= 0; --dim) {
      slab.offsets[dim] += slab.sizes[dim];
      const int64_t left =
          box.offsets[dim] + box.sizes[dim] - slab.offsets[dim];
      slab.sizes[dim] = std::min(sizes[dim], left);
      if (left > 0) break;
      slab.offsets[dim] = box.offsets[dim];
      slab.sizes[dim] = sizes[dim];
    }
    if (dim < 0) return absl::OkStatus();
  }
}

}  // namespace shardkit::internal
