#include "shardkit/tensor/kernels/strided_copy.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/types/span.h"
#include "shardkit/tensor/kernels/transpose.h"
#include "shardkit/tensor/kernels/uncached_stores.h"

namespace shardkit::internal {
namespace {

// Runs this long use whole cache lines in any order, so tiles gain nothing.
constexpr int64_t kLongRun = 256;
// The edge of a tile, in runs.
constexpr int64_t kTile = 32;
// An inner loop shorter than this costs more to start than to run.
constexpr int64_t kShortAxis = 8;

// Each kernel copies one plane: two axes of runs.
using Kernel = void (*)(const std::byte* from, std::byte* to, Axis outer,
                        Axis inner, int64_t run);

template <size_t kBytes>
void MoveExactly(const std::byte* from, std::byte* to, int64_t /*run*/) {
  std::memcpy(to, from, kBytes);
}

// Two overlapping moves cover any run of kBytes to twice that.
template <size_t kBytes>
void MoveBothEnds(const std::byte* from, std::byte* to, int64_t run) {
  std::memcpy(to, from, kBytes);
  std::memcpy(to + run - kBytes, from + run - kBytes, kBytes);
}

void MoveLong(const std::byte* from, std::byte* to, int64_t run) {
  std::memcpy(to, from, run);
}

template <void (*kMove)(const std::byte*, std::byte*, int64_t)>
void CopyRows(const std::byte* from, std::byte* to, Axis outer, Axis inner,
              int64_t run) {
  for (int64_t i = 0; i < outer.size; ++i) {
    const std::byte* const source = from + i * outer.from_stride;
    std::byte* const target = to + i * outer.to_stride;
#pragma GCC unroll 4
    for (int64_t j = 0; j < inner.size; ++j) {
      kMove(source + j * inner.from_stride, target + j * inner.to_stride, run);
    }
  }
}

Kernel RowKernel(int64_t run) {
  if (run == 1) return CopyRows<MoveExactly<1>>;
  if (run == 2) return CopyRows<MoveExactly<2>>;
  if (run < 4) return CopyRows<MoveBothEnds<2>>;
  if (run == 4) return CopyRows<MoveExactly<4>>;
  if (run < 8) return CopyRows<MoveBothEnds<4>>;
  if (run == 8) return CopyRows<MoveExactly<8>>;
  if (run < 16) return CopyRows<MoveBothEnds<8>>;
  if (run == 16) return CopyRows<MoveExactly<16>>;
  if (run <= 32) return CopyRows<MoveBothEnds<16>>;
  if (run <= 64) return CopyRows<MoveBothEnds<32>>;
  if (run <= 128) return CopyRows<MoveBothEnds<64>>;
  return CopyRows<MoveLong>;
}

// For a plane whose source is closer together along `outer` and whose target is
// closer together along `inner`, so that neither order of the loops suits both.
void CopyTiles(const std::byte* from, std::byte* to, Axis outer, Axis inner,
               int64_t run) {
  if (TryTranspose(from, to, outer, inner, run)) return;
  if (inner.size < kShortAxis) std::swap(outer, inner);
  const Kernel rows = RowKernel(run);
  // A flat tile is made longer, to keep its area.
  const int64_t length = kTile * kTile / std::min(outer.size, kTile);
  for (int64_t i = 0; i < outer.size; i += kTile) {
    for (int64_t j = 0; j < inner.size; j += length) {
      rows(
          from + i * outer.from_stride + j * inner.from_stride,
          to + i * outer.to_stride + j * inner.to_stride,
          {std::min(kTile, outer.size - i), outer.from_stride, outer.to_stride},
          {std::min(length, inner.size - j), inner.from_stride,
           inner.to_stride},
          run);
    }
  }
}

// For a source that repeats one run along a row of the target: doubles what is
// already written, up to a length that stays in the cache.
void FillRows(const std::byte* from, std::byte* to, Axis outer, Axis inner,
              int64_t run) {
  constexpr int64_t kCachedBytes = 8192;
  const int64_t total = inner.size * run;
  for (int64_t i = 0; i < outer.size; ++i) {
    std::byte* const row = to + i * outer.to_stride;
    std::memcpy(row, from + i * outer.from_stride, run);
    int64_t step = run;
    for (int64_t done = run; done < total; done += step) {
      if (step < kCachedBytes) step = done;
      std::memcpy(row + done, row, std::min(step, total - done));
    }
  }
}

void CopyRowsUncached(const std::byte* from, std::byte* to, Axis outer,
                      Axis inner, int64_t run) {
  if (TryCopyUncached(from, to, outer, inner, run)) return;
  RowKernel(run)(from, to, outer, inner, run);
}

// Picks the kernel for the last two axes, and may move another axis there.
Kernel ChooseKernel(absl::Span<Axis> axes, int64_t run, Stores stores) {
  if (run >= kLongRun) {
    int64_t bytes = run;
    for (const Axis& axis : axes) bytes *= axis.size;
    return stores == Stores::kUncached ||
                   (stores == Stores::kFastest && bytes >= kMinUncachedBytes)
               ? CopyRowsUncached
               : RowKernel(run);
  }
  const Axis inner = axes.back();
  if (inner.from_stride == 0 && inner.to_stride == run &&
      inner.size * run >= kLongRun) {
    return FillRows;
  }
  Axis* densest = &axes.back();
  for (Axis& axis : axes) {
    if (axis.from_stride > 0 && axis.from_stride < densest->from_stride) {
      densest = &axis;
    }
  }
  if (densest != &axes.back()) {
    std::rotate(densest, densest + 1, &axes.back());
    return CopyTiles;
  }
  return RowKernel(run);
}

void ForEachPlane(absl::Span<const Axis> axes, int64_t run, Kernel kernel,
                  const std::byte* from, std::byte* to) {
  if (axes.size() == 2) return kernel(from, to, axes[0], axes[1], run);
  for (int64_t i = 0; i < axes[0].size; ++i) {
    ForEachPlane(axes.subspan(1), run, kernel, from + i * axes[0].from_stride,
                 to + i * axes[0].to_stride);
  }
}

}  // namespace

void StridedCopy(CopyLoop&& loop, const std::byte* from, std::byte* to,
                 Stores stores) {
  if (loop.run == 0) return;
  if (loop.axes.empty() && loop.run < kLongRun) {
    std::memcpy(to, from, loop.run);
    return;
  }
  SortByTarget(loop);
  while (loop.axes.size() < 2) loop.axes.insert(loop.axes.begin(), Axis());
  const Kernel kernel =
      ChooseKernel(absl::MakeSpan(loop.axes), loop.run, stores);
  ForEachPlane(loop.axes, loop.run, kernel, from, to);
}

}  // namespace shardkit::internal
