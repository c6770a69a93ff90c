#include "shardkit/shard/checkpoint/read/shard_reader.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/format/checksum.h"
#include "shardkit/shard/checkpoint/read/byte_runs.h"
#include "shardkit/shard/checkpoint/read/strided_reader.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/kernels/byte_view.h"

namespace shardkit::internal {
namespace {

constexpr int64_t kWindowBytes = 512 << 10;
// A slab of a transposed tensor takes a few elements from every stored row,
// each with a system call. The larger it is, the fewer passes there are.
constexpr int64_t kTransposedSlabBytes = 24 << 20;

}  // namespace

int64_t GoodSlabBytes(const Catalog& catalog, const std::string& name) {
  const StoredTensor& tensor = catalog.TensorNamed(name);
  const int64_t usual = std::max(kSlabBytes, 4 * catalog.block_bytes);
  if (tensor.bytes <= usual) return usual;
  BlockReader blocks(catalog);
  // Reading it will report any error.
  const absl::StatusOr<const StoredShard*> first =
      blocks.Locate(tensor.shards.front(), tensor.dtype);
  if (!first.ok() || (*first)->strides.empty()) return usual;
  const Dims& strides = (*first)->strides;
  const bool is_transposed =
      strides.front() > 0 &&
      strides.front() < *std::max_element(strides.begin(), strides.end());
  return is_transposed ? kTransposedSlabBytes : usual;
}

// How far the part of one box that lies in one shard has been read.
struct ShardReader::Cursor {
  bool finished() const { return done == target.size(); }
  // The bytes of the shard that it needs next.
  Interval next() const { return runs.From(done); }

  ByteRuns runs;
  ByteView target;
  int64_t done = 0;  // Bytes of the target.
};

int64_t ShardReader::RoundDown(int64_t at) const {
  const int64_t block = catalog_.block_bytes;
  return block == 0 ? at : at / block * block;
}

int64_t ShardReader::RoundUp(int64_t at, const StoredShard& shard) const {
  const int64_t block = catalog_.block_bytes;
  return block == 0 ? at : std::min(RoundDown(at + block - 1), shard.bytes);
}

// Gives the cursors all that they need of the shard's bytes [begin, limit), by
// way of `window_`.
absl::Status ShardReader::ReadWindow(const StoredShard& shard, int64_t begin,
                                     int64_t limit,
                                     absl::Span<Cursor* const> cursors) {
  // Ranges that lie close together are joined, to be read in one system call.
  std::vector<std::pair<int64_t, int64_t>> ranges;
  for (const Cursor* cursor : cursors) {
    const size_t first = ranges.size();
    for (int64_t at = cursor->done; at < cursor->target.size();) {
      const Interval run = cursor->runs.From(at);
      if (run.offset >= limit) break;
      const int64_t count = std::min(run.size, limit - run.offset);
      const int64_t start = RoundDown(run.offset);
      if (ranges.size() == first ||
          start - ranges.back().second >= kSkipBytes) {
        ranges.emplace_back(start, start);
      }
      ranges.back().second = RoundUp(run.offset + count, shard);
      at += count;
    }
  }
  std::sort(ranges.begin(), ranges.end());
  for (size_t i = 0; i < ranges.size();) {
    auto [start, end] = ranges[i];
    for (++i; i < ranges.size() && ranges[i].first - end < kSkipBytes; ++i) {
      end = std::max(end, ranges[i].second);
    }
    window_.resize(std::max<size_t>(window_.size(), end - begin));
    SHARDKIT_RETURN_IF_ERROR(
        blocks_.Read(shard, start, end, window_.data() + (start - begin)));
  }
  for (Cursor* cursor : cursors) {
    while (!cursor->finished()) {
      const Interval run = cursor->next();
      if (run.offset >= limit) break;
      const int64_t count = std::min(run.size, limit - run.offset);
      cursor->target.Unpack(cursor->done, count,
                            window_.data() + (run.offset - begin));
      cursor->done += count;
    }
  }
  return absl::OkStatus();
}

// Goes through the shard once, from start to end, serving all the cursors.
absl::Status ShardReader::ReadShard(const StoredShard& shard,
                                    std::vector<Cursor>& cursors,
                                    bool more_follow) {
  const int64_t block = std::max<int64_t>(catalog_.block_bytes, 1);
  const int64_t window = CountBlocks(kWindowBytes, block) * block;
  // The unfinished cursors, by the offset that each needs next.
  using Waiting = std::pair<int64_t, Cursor*>;
  std::priority_queue<Waiting, std::vector<Waiting>, std::greater<>> waiting;
  int64_t last_end = 0;  // Of all that is needed.
  for (Cursor& cursor : cursors) {
    waiting.emplace(cursor.next().offset, &cursor);
    last_end = std::max(last_end,
                        cursor.runs.From(cursor.target.size() - 1).offset + 1);
  }
  std::vector<Cursor*> served;
  while (!waiting.empty()) {
    Cursor& first = *waiting.top().second;
    const Interval run = first.next();
    const int64_t begin = RoundDown(run.offset);
    int64_t limit = std::min(begin + window, shard.bytes);
    const bool long_runs =
        first.target.contiguous() != nullptr &&
        first.runs.length() >= std::max(block, 4 * kSkipBytes);
    if (long_runs && begin == run.offset && run.size >= block) {
      // The whole blocks of a long run go straight to their place.
      const int64_t run_end = begin + run.size;
      const int64_t end = run_end >= limit ? limit : RoundDown(run_end);
      SHARDKIT_RETURN_IF_ERROR(blocks_.Read(
          shard, begin, end, first.target.contiguous() + first.done));
      first.done += end - begin;
      waiting.pop();
      served.assign(1, &first);
    } else {
      // Of a long run, only a block that it starts or ends in is copied twice.
      if (long_runs) limit = RoundUp(run.offset + 1, shard);
      served.clear();
      for (; !waiting.empty() && waiting.top().first < limit; waiting.pop()) {
        served.push_back(waiting.top().second);
      }
      SHARDKIT_RETURN_IF_ERROR(ReadWindow(shard, begin, limit, served));
      if (more_follow && last_end <= limit &&
          last_end < RoundUp(last_end, shard)) {
        const int64_t start = RoundDown(last_end);
        blocks_.Keep(shard, start, window_.data() + (start - begin));
      }
    }
    for (Cursor* cursor : served) {
      if (!cursor->finished()) waiting.emplace(cursor->next().offset, cursor);
    }
  }
  return absl::OkStatus();
}

absl::Status ShardReader::ReadToHost(const std::string& name,
                                     absl::Span<const Box> boxes,
                                     absl::Span<const TensorView> outs,
                                     bool more_follow) {
  const StoredTensor& tensor = catalog_.TensorNamed(name);
  if (std::exchange(last_tensor_, &tensor) != &tensor) blocks_.ForgetAll();
  std::vector<std::pair<int, size_t>> overlaps;  // A shard, and a box.
  for (size_t i = 0; i < boxes.size(); ++i) {
    if (boxes[i].empty()) continue;
    tensor.index->ForEachOverlap(
        boxes[i], [&](int shard) { overlaps.emplace_back(shard, i); });
  }
  std::sort(overlaps.begin(), overlaps.end());

  std::vector<Cursor> cursors;
  for (auto next = overlaps.begin(); next != overlaps.end();) {
    const int index = next->first;
    const auto read = [&]() -> absl::Status {
      SHARDKIT_ASSIGN_OR_RETURN(
          const StoredShard* located,
          blocks_.Locate(tensor.shards[index], tensor.dtype));
      const StoredShard& shard = *located;
      cursors.clear();
      for (; next != overlaps.end() && next->first == index; ++next) {
        const Box& box = boxes[next->second];
        const Box part = Intersect(box, shard.box);
        SHARDKIT_ASSIGN_OR_RETURN(
            const TensorView view,
            outs[next->second].Slice(RelativeTo(part, box.offsets)));
        const Box inside = RelativeTo(part, shard.box.offsets);
        if (!shard.strides.empty()) {
          SHARDKIT_RETURN_IF_ERROR(
              ReadStrided(blocks_, shard, inside, view, window_));
          continue;
        }
        SHARDKIT_ASSIGN_OR_RETURN(
            ByteRuns runs,
            ByteRuns::Create(shard.box.sizes, inside, tensor.dtype));
        cursors.push_back({std::move(runs), ByteView(view)});
      }
      return ReadShard(shard, cursors, more_follow);
    };
    if (const absl::Status status = read(); !status.ok()) {
      return Annotate(status, "reading tensor ", Quote(name), " from ",
                      Quote(catalog_.PathOf(tensor.shards[index].file)));
    }
  }
  return absl::OkStatus();
}

absl::Status ShardReader::Read(const std::string& name,
                               absl::Span<const Box> boxes,
                               absl::Span<const TensorView> outs) {
  const auto on_gpu = [](const TensorView& out) {
    return out.device().is_cuda();
  };
  if (std::none_of(outs.begin(), outs.end(), on_gpu)) {
    return ReadToHost(name, boxes, outs, /*more_follow=*/false);
  }
  return ForEachSlab(
      name, boxes,
      [&](size_t i, const Box& slab, const ConstTensorView& data) {
        const absl::StatusOr<TensorView> part =
            outs[i].Slice(RelativeTo(slab, boxes[i].offsets));
        return Annotate(part.ok() ? Copy(data, *part) : part.status(),
                        "tensor ", Quote(name));
      },
      {kSlabBytes, /*for_device=*/true});
}

absl::Status ShardReader::ReadSlab(const std::string& name, const Box& slab,
                                   const TensorView& out) {
  return ReadToHost(name, {slab}, {out}, /*more_follow=*/true);
}

absl::Status ShardReader::ForEachSlab(
    const std::string& name, const Box& box,
    absl::FunctionRef<absl::Status(const Box&, const ConstTensorView&)>
        consume) {
  return ForEachSlab(name, absl::MakeConstSpan(&box, 1),
                     [&](size_t, const Box& slab, const ConstTensorView& data) {
                       return consume(slab, data);
                     },
                     {GoodSlabBytes(catalog_, name)});
}

absl::Status ShardReader::ForEachSlab(const std::string& name,
                                      absl::Span<const Box> boxes,
                                      ConsumeSlab consume, SlabUse use) {
  use.bytes = std::max(use.bytes, 4 * catalog_.block_bytes);
  const auto read = [&](absl::Span<const Box> parts,
                        absl::Span<const TensorView> outs) {
    return ReadToHost(name, parts, outs, /*more_follow=*/true);
  };
  return StreamSlabs(name, catalog_.TensorNamed(name).dtype, boxes, use, slab_,
                     read, consume);
}

}  // namespace shardkit::internal
