#include "shardkit/tensor/cuda/kernels/planning.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "absl/types/span.h"

namespace shardkit::internal {
namespace {

// With fewer words on a side, most of a tile's threads would be idle.
constexpr int64_t kMinTileSide = 16;

Number NumberOf(DType dtype) {
  constexpr std::pair<DType, Number> kNumbers[] = {
      {DType::kBool, Number::kBool},     {DType::kU8, Number::kU8},
      {DType::kI8, Number::kI8},         {DType::kU16, Number::kU16},
      {DType::kI16, Number::kI16},       {DType::kU32, Number::kU32},
      {DType::kI32, Number::kI32},       {DType::kU64, Number::kU64},
      {DType::kI64, Number::kI64},       {DType::kF8E4M3, Number::kF8E4M3},
      {DType::kF8E5M2, Number::kF8E5M2}, {DType::kF16, Number::kF16},
      {DType::kBF16, Number::kBF16},     {DType::kF32, Number::kF32},
      {DType::kF64, Number::kF64},       {DType::kC64, Number::kC64},
      {DType::kC128, Number::kC128},
  };
  for (const auto& [known, number] : kNumbers) {
    if (known == dtype) return number;
  }
  return Number::kRaw;
}

KernelReduce::Op KernelOpOf(ReduceOp op, DType dtype) {
  using Op = KernelReduce::Op;
  switch (op) {
    case ReduceOp::kProduct:
      return Op::kProduct;
    case ReduceOp::kMin:
      return Op::kMin;
    case ReduceOp::kMax:
      return Op::kMax;
    case ReduceOp::kBitAnd:
      return Op::kAnd;
    case ReduceOp::kBitOr:
      return Op::kOr;
    case ReduceOp::kBitXor:
      return Op::kXor;
    default:
      return dtype == DType::kBool ? Op::kOr : Op::kSum;
  }
}

// Counts in units: the bytes of a copy, or the elements of a cast.
class CopyPlanner {
 public:
  CopyPlanner(CopyDTypes dtypes, absl::FunctionRef<void(KernelCopy&)> launch)
      : dtypes_(dtypes), launch_(launch) {}

  void Plan(absl::Span<const Axis> axes, int64_t run, const std::byte* from,
            std::byte* to) const {
    if (axes.size() >= KernelCopy::kMaxAxes) {  // The run takes one.
      const Axis outer = InBytes(axes[0]);
      for (int64_t i = 0; i < outer.size; ++i) {
        Plan(axes.subspan(1), run,
             from == nullptr ? nullptr : from + i * outer.from_stride,
             to + i * outer.to_stride);
      }
      return;
    }
    KernelCopy copy;
    copy.from = from;
    copy.to = to;
    copy.words = 1;
    const int64_t units = run / UnitBytes(dtypes_.loop);
    if (dtypes_.casts()) {
      copy.from_number = NumberOf(dtypes_.from);
      copy.to_number = NumberOf(dtypes_.to);
      copy.width = units % 4 == 0 ? 4 : 1;
    } else {
      uint64_t bits = 16 | run | reinterpret_cast<uintptr_t>(from) |
                      reinterpret_cast<uintptr_t>(to);
      for (const Axis& axis : axes) bits |= axis.from_stride | axis.to_stride;
      copy.width = static_cast<int16_t>(bits & -bits);
    }
    const auto add = [&](const Axis& in_loop) {
      const Axis axis = InBytes(in_loop);
      copy.size[copy.axes] = axis.size;
      copy.from_stride[copy.axes] = axis.from_stride;
      copy.to_stride[copy.axes++] = axis.to_stride;
      copy.words *= axis.size;
    };
    if (units > copy.width || axes.empty()) {
      const int64_t step = copy.width * UnitBytes(dtypes_.loop);
      add({units / copy.width, step, step});
    }
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) add(*axis);
    copy.wide_index = copy.words > UINT32_MAX;
    launch_(copy);
  }

 private:
  int64_t UnitBytes(DType dtype) const {
    return dtypes_.casts() ? BitWidth(dtype) / 8 : 1;
  }

  Axis InBytes(const Axis& axis) const {
    const int64_t unit = UnitBytes(dtypes_.loop);
    return {axis.size, axis.from_stride / unit * UnitBytes(dtypes_.from),
            axis.to_stride / unit * UnitBytes(dtypes_.to)};
  }

  CopyDTypes dtypes_;
  absl::FunctionRef<void(KernelCopy&)> launch_;
};

}  // namespace

void PlanCopy(const CopyLoop& loop, CopyDTypes dtypes, const std::byte* from,
              std::byte* to, absl::FunctionRef<void(KernelCopy&)> launch) {
  if (loop.run > 0) {
    CopyPlanner(dtypes, launch).Plan(loop.axes, loop.run, from, to);
  }
}

std::optional<KernelTiles> AsTiles(const KernelCopy& copy) {
  if (copy.from == nullptr || copy.size[0] < kMinTileSide) return std::nullopt;
  int densest = 0;
  for (int axis = 1; axis < copy.axes; ++axis) {
    if (copy.size[axis] >= kMinTileSide && copy.from_stride[axis] > 0 &&
        copy.from_stride[axis] < copy.from_stride[densest]) {
      densest = axis;
    }
  }
  if (densest == 0) return std::nullopt;
  KernelTiles tiles{copy};
  std::swap(tiles.size[1], tiles.size[densest]);
  std::swap(tiles.from_stride[1], tiles.from_stride[densest]);
  std::swap(tiles.to_stride[1], tiles.to_stride[densest]);
  return tiles;
}

std::optional<KernelBatch::Job> AsJob(const KernelCopy& copy) {
  if (copy.from == nullptr || copy.axes > KernelBatch::Job::kMaxAxes ||
      copy.words > KernelBatch::kMaxWords) {
    return std::nullopt;
  }
  KernelBatch::Job job{copy.from,        copy.to,        copy.words, copy.width,
                       copy.from_number, copy.to_number, copy.axes};
  std::copy_n(copy.size, copy.axes, job.size);
  std::copy_n(copy.from_stride, copy.axes, job.from_stride);
  std::copy_n(copy.to_stride, copy.axes, job.to_stride);
  return job;
}

KernelReduce PlanReduce(const Reducer& reducer, const std::byte* lhs,
                        const std::byte* rhs, std::byte* out, int64_t count,
                        bool first, bool last, int64_t divisor) {
  return {lhs,
          rhs,
          out,
          count,
          last ? divisor : 1,
          NumberOf(reducer.dtype()),
          KernelOpOf(reducer.op(), reducer.dtype()),
          /*lhs_accumulates=*/!first,
          /*out_accumulates=*/!last || reducer.widens()};
}

}  // namespace shardkit::internal
