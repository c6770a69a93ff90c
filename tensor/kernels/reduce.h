#ifndef SHARDKIT_TENSOR_KERNELS_REDUCE_H_
#define SHARDKIT_TENSOR_KERNELS_REDUCE_H_

#include <cstddef>
#include <cstdint>

#include "absl/status/statusor.h"
#include "shardkit/tensor/dtype.h"
#include "shardkit/tensor/kernels/reduce_kernels.h"
#include "shardkit/tensor/reduce_op.h"

namespace shardkit::internal {

// A running left-to-right reduction over contiguous, possibly unaligned, host
// memory. The bits of a result do not depend on the processor, on the thread's
// floating-point mode, or on how the elements are split over calls, and every
// NaN comes out as the same quiet one.
class Reducer {
 public:
  // Returns InvalidArgument for the pairs that reduce_op.h rules out.
  static absl::StatusOr<Reducer> Create(
      DType dtype, ReduceOp op, InstructionSet set = InstructionSet::kBest);

  int element_bytes() const { return element_bytes_; }
  // As element_bytes(), but 4 for F16 and BF16.
  int accumulator_bytes() const {
    return kernels_.widen != nullptr ? 4 : element_bytes_;
  }

  // Sets out = lhs op rhs for `count` elements.
  //  - `rhs` is of the dtype.
  //  - `lhs` is of the dtype if `first`, and otherwise holds accumulators.
  //  - `out` is of the dtype if `last`, and otherwise receives accumulators. It
  //    may be exactly `lhs` or `rhs` if its elements are as wide.
  // If `last`, floating-point and complex results are divided by `divisor`
  // before they are rounded. kAvg is kSum apart from that.
  void Step(const std::byte* lhs, const std::byte* rhs, std::byte* out,
            int64_t count, bool first, bool last, int64_t divisor) const;

 private:
  Reducer(const ReduceKernels& kernels, int element_bytes)
      : kernels_(kernels), element_bytes_(element_bytes) {}

  ReduceKernels kernels_;
  int element_bytes_;
};

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_REDUCE_H_
