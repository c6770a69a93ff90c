#include "shardkit/tensor/kernels/reduce.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/tensor/kernels/cast_kernels.h"
#include "shardkit/tensor/kernels/float_mode.h"
#include "shardkit/tensor/kernels/reduce_kernels.h"

namespace shardkit::internal {
namespace {

// Several passes go over this many elements at a time, in the first-level
// cache.
constexpr int64_t kBatch = 512;

absl::Status Unsupported(DType dtype, ReduceOp op) {
  std::string supported;
  for (int i = 0; i <= static_cast<int>(ReduceOp::kBitXor); ++i) {
    const auto other = static_cast<ReduceOp>(i);
    if (FindReduceKernels(dtype, other, InstructionSet::kBaseline) != nullptr) {
      absl::StrAppend(&supported, supported.empty() ? "" : ", ",
                      ReduceOpName(other));
    }
  }
  return Invalid("cannot reduce ", DTypeName(dtype), " with ", ReduceOpName(op),
                 supported.empty() ? "; this dtype can only be copied"
                                   : "; expected one of ",
                 supported);
}

}  // namespace

Reducer::Reducer(const ReduceKernels* kernels, DType dtype, ReduceOp op,
                 bool widens, InstructionSet set)
    : kernels_(kernels),
      element_bytes_(BitWidth(dtype) / 8),
      dtype_(dtype),
      op_(op),
      widens_(widens),
      set_(set) {}

absl::StatusOr<Reducer> Reducer::Create(DType dtype, ReduceOp op,
                                        InstructionSet set) {
  return Create(dtype, op, dtype, set);
}

absl::StatusOr<Reducer> Reducer::Create(DType dtype, ReduceOp op, DType result,
                                        InstructionSet set) {
  const ReduceKernels* const kernels = FindReduceKernels(dtype, op, set);
  if (kernels == nullptr) return Unsupported(dtype, op);
  const Reducer reducer(kernels, dtype, op, result != dtype, set);
  if (reducer.widens() &&
      (!reducer.accumulates_in_f32() || result != DType::kF32)) {
    return Invalid("cannot reduce ", DTypeName(dtype), " into ",
                   DTypeName(result),
                   "; expected equal dtypes, or F16 or BF16 into F32");
  }
  return reducer;
}

void Reducer::Step(const std::byte* lhs, const std::byte* rhs, std::byte* out,
                   int64_t count, bool first, bool last,
                   int64_t divisor) const {
  const DefaultFloatMode float_mode;
  const bool divide = last && divisor != 1 && kernels_->divide != nullptr;
  const bool convert = accumulates_in_f32();
  if (!divide && !convert) return kernels_->combine(lhs, rhs, out, count);

  const bool narrow = convert && last && !widens_;
  if (first && narrow && !divide && kernels_->combine_halves != nullptr) {
    return kernels_->combine_halves(lhs, rhs, out, count);
  }
  const CastKernels casts = FindCastKernels(dtype_, set_);
  const int64_t lhs_bytes = first ? element_bytes() : accumulator_bytes();
  const int64_t out_bytes = narrow ? element_bytes() : accumulator_bytes();
  alignas(64) std::byte wide_lhs[kBatch * sizeof(float)];
  alignas(64) std::byte wide_rhs[kBatch * sizeof(float)];
  for (int64_t done = 0; done < count; done += kBatch) {
    const int64_t n = std::min(kBatch, count - done);
    const std::byte* a = lhs + done * lhs_bytes;
    const std::byte* b = rhs + done * element_bytes();
    std::byte* const target = out + done * out_bytes;
    if (convert && first) {
      casts.to_f32(a, wide_lhs, n);
      a = wide_lhs;
    }
    if (convert) {
      casts.to_f32(b, wide_rhs, n);
      b = wide_rhs;
    }
    std::byte* const result = narrow ? wide_lhs : target;
    kernels_->combine(a, b, result, n);
    if (divide) kernels_->divide(result, n, divisor);
    if (narrow) casts.from_f32(result, target, n);
  }
}

}  // namespace shardkit::internal
