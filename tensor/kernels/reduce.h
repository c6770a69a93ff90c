#ifndef SHARDKIT_TENSOR_KERNELS_REDUCE_H_
#define SHARDKIT_TENSOR_KERNELS_REDUCE_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/kernels/instruction_set.h"
#include "shardkit/tensor/reduce_op.h"

namespace shardkit::internal {

struct ReduceKernels;

// A running left-to-right reduction over contiguous, possibly unaligned, host
// memory. The bits of a result do not depend on the processor, on the thread's
// floating-point mode, or on how the elements are split over calls, and every
// NaN comes out as the same quiet one.
class Reducer {
 public:
  // Returns InvalidArgument for the pairs that reduce_op.h rules out.
  static absl::StatusOr<Reducer> Create(
      DType dtype, ReduceOp op, InstructionSet set = BestInstructionSet());

  // The same, with results of another dtype. F16 and BF16 addends may have F32
  // results, which are the accumulators themselves, not rounded again. Any
  // other pair of different dtypes is InvalidArgument.
  static absl::StatusOr<Reducer> Create(
      DType dtype, ReduceOp op, DType result,
      InstructionSet set = BestInstructionSet());

  ReduceOp op() const { return op_; }

  // Of the addends.
  DType dtype() const { return dtype_; }
  int element_bytes() const { return element_bytes_; }
  // As element_bytes(), but 4 for F16 and BF16.
  int accumulator_bytes() const {
    return accumulates_in_f32() ? 4 : element_bytes_;
  }
  // Whether results are F32, and so twice as wide as the addends.
  bool widens() const { return widens_; }

  // Sets out = lhs op rhs for `count` elements.
  //  - `rhs` is of the dtype.
  //  - `lhs` is of the dtype if `first`, and otherwise holds accumulators.
  //  - `out` receives results if `last`, and otherwise accumulators. It
  //    may be exactly `lhs` or `rhs` if its elements are as wide.
  // If `last`, floating-point and complex results are divided by `divisor`
  // before they are rounded. kAvg is kSum apart from that.
  void Step(const std::byte* lhs, const std::byte* rhs, std::byte* out,
            int64_t count, bool first, bool last, int64_t divisor) const;

 private:
  Reducer(const ReduceKernels* kernels, DType dtype, ReduceOp op, bool widens,
          InstructionSet set);

  bool accumulates_in_f32() const {
    return dtype_ == DType::kF16 || dtype_ == DType::kBF16;
  }

  const ReduceKernels* kernels_;
  int element_bytes_;
  DType dtype_;
  ReduceOp op_;
  bool widens_;
  InstructionSet set_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_REDUCE_H_
