#include "shardkit/tensor/kernels/cast.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/numeric/bits.h"
#include "absl/types/span.h"
#include "shardkit/tensor/kernels/cast_kernels.h"
#include "shardkit/tensor/kernels/float_mode.h"
#include "shardkit/tensor/kernels/strided_copy.h"

namespace shardkit::internal {
namespace {

// Casts from one dtype to another. Its loops count in elements, not bytes.
class Caster {
 public:
  Caster(DType from, DType to, InstructionSet set)
      : to_f32_(FindCastKernels(from, set).to_f32),
        from_f32_(FindCastKernels(to, set).from_f32),
        from_bytes_(BitWidth(from) / 8),
        to_bytes_(BitWidth(to) / 8) {}

  void CastRun(const std::byte* in, std::byte* out, int64_t count) const {
    if (to_f32_ == nullptr) return from_f32_(in, out, count);
    if (from_f32_ == nullptr) return to_f32_(in, out, count);
    constexpr int64_t kStep = 512;
    alignas(kCacheLineBytes) std::byte wide[kStep * sizeof(float)];
    for (int64_t done = 0; done < count; done += kStep) {
      const int64_t step = std::min(kStep, count - done);
      to_f32_(in + done * from_bytes_, wide, step);
      from_f32_(wide, out + done * to_bytes_, step);
    }
  }

  void CastLoop(CopyLoop& loop, const std::byte* in, std::byte* out) const {
    SortByTarget(loop);
    if (HasLongRuns(loop)) return CastRuns(loop.axes, loop.run, in, out);
    int64_t count = loop.run;
    for (const Axis& axis : loop.axes) count *= axis.size;
    CastTiles(loop, count, in, out);
  }

 private:
  static constexpr int64_t kTileBytes = 16 << 10;

  // Shorter runs are gathered first, to fill the vector registers.
  static bool HasLongRuns(const CopyLoop& loop) {
    return loop.axes.empty() || loop.run >= 64;
  }

  static void CopyElements(CopyLoop loop, int64_t element_bytes,
                           const std::byte* in, std::byte* out) {
    loop.run *= element_bytes;
    for (Axis& axis : loop.axes) {
      axis.from_stride *= element_bytes;
      axis.to_stride *= element_bytes;
    }
    StridedCopy(std::move(loop), in, out, Stores::kCached);
  }

  void CastRuns(absl::Span<const Axis> axes, int64_t run, const std::byte* in,
                std::byte* out) const {
    if (axes.empty()) return CastRun(in, out, run);
    for (int64_t i = 0; i < axes[0].size; ++i) {
      CastRuns(axes.subspan(1), run, in + i * axes[0].from_stride * from_bytes_,
               out + i * axes[0].to_stride * to_bytes_);
    }
  }

  // Splits the loop's `count` elements until they fit a tile. It cuts the axis
  // that reaches furthest even on its denser side, so that a tile uses whole
  // cache lines of both sides: that of a transpose is square.
  void CastTiles(CopyLoop& loop, int64_t count, const std::byte* in,
                 std::byte* out) const {
    if (count * std::max(from_bytes_, to_bytes_) <= kTileBytes) {
      return CastTile(loop, in, out);
    }
    const auto reach = [](const Axis& axis) {
      return (axis.size - 1) *
             std::max<int64_t>(std::min(axis.from_stride, axis.to_stride), 1);
    };
    Axis& axis = *std::max_element(
        loop.axes.begin(), loop.axes.end(),
        [&](const Axis& a, const Axis& b) { return reach(a) < reach(b); });
    const int64_t size = axis.size;
    const auto first =
        static_cast<int64_t>(absl::bit_floor(static_cast<uint64_t>(size - 1)));
    axis.size = first;
    CastTiles(loop, count / size * first, in, out);
    axis.size = size - first;
    CastTiles(loop, count / size * (size - first),
              in + first * axis.from_stride * from_bytes_,
              out + first * axis.to_stride * to_bytes_);
    axis.size = size;
  }

  // Gathers the elements in the target's order, in the first-level cache. Not
  // inlined, which would put the buffers in every frame of the recursion.
  __attribute__((noinline)) void CastTile(const CopyLoop& loop,
                                          const std::byte* in,
                                          std::byte* out) const {
    CopyLoop gather = loop;
    CopyLoop scatter = loop;
    int64_t count = loop.run;
    for (size_t i = loop.axes.size(); i-- > 0;) {
      gather.axes[i].to_stride = scatter.axes[i].from_stride = count;
      count *= loop.axes[i].size;
    }
    alignas(kCacheLineBytes) std::byte gathered[kTileBytes];
    CopyElements(std::move(gather), from_bytes_, in, gathered);
    MergeAxes(scatter);
    if (HasLongRuns(scatter)) {
      return CastRuns(scatter.axes, scatter.run, gathered, out);
    }
    alignas(kCacheLineBytes) std::byte cast[kTileBytes];
    CastRun(gathered, cast, count);
    CopyElements(std::move(scatter), to_bytes_, cast, out);
  }

  const DefaultFloatMode float_mode_;
  const CastKernels::Loop to_f32_;
  const CastKernels::Loop from_f32_;
  const int64_t from_bytes_;
  const int64_t to_bytes_;
};

bool HasCasts(DType dtype) {
  return dtype == DType::kF32 ||
         FindCastKernels(dtype, InstructionSet::kBaseline).to_f32 != nullptr;
}

}  // namespace

bool CanCast(DType from, DType to) {
  return from == to || (HasCasts(from) && HasCasts(to));
}

void CastCopy(const StridedArray& from, const StridedArray& to) {
  if (from.dtype() == to.dtype()) {
    return StridedCopy(MakeCopyLoop(from, to), from.data(), MutableData(to));
  }
  StridedCast(MakeCopyLoop(from, to), from.dtype(), from.dtype(), from.data(),
              to.dtype(), MutableData(to));
}

void StridedCast(CopyLoop&& loop, DType loop_dtype, DType from,
                 const std::byte* in, DType to, std::byte* out) {
  const int64_t element_bytes = BitWidth(loop_dtype) / 8;
  loop.run /= element_bytes;
  for (Axis& axis : loop.axes) {
    axis.from_stride /= element_bytes;
    axis.to_stride /= element_bytes;
  }
  Caster(from, to, BestInstructionSet()).CastLoop(loop, in, out);
}

void CastElements(DType from, const std::byte* in, DType to, std::byte* out,
                  int64_t count, InstructionSet set) {
  Caster(from, to, set).CastRun(in, out, count);
}

}  // namespace shardkit::internal
