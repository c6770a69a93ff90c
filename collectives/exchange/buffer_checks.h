#ifndef SHARDKIT_COLLECTIVES_EXCHANGE_BUFFER_CHECKS_H_
#define SHARDKIT_COLLECTIVES_EXCHANGE_BUFFER_CHECKS_H_

#include <cstddef>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

inline TensorType TypeOf(const StridedArray& view) {
  return {view.dtype(), view.shape()};
}

// Whether the two describe the same elements at the same addresses.
bool SameView(const StridedArray& a, const StridedArray& b);

// `what` names the view in the error, as in "the output".
absl::Status CheckType(absl::string_view what, const StridedArray& view,
                       const TensorType& expected);

// `what` names the list's entries in the error, as in "outputs".
absl::Status CheckCount(absl::string_view what, size_t count, size_t expected);

// Checks that all are accessible, and that no output shares memory with itself,
// with another output or with an input. The inputs whose indices are in the
// sorted list `in_place` may share memory.
absl::Status CheckBuffers(absl::Span<const ConstTensorView> inputs,
                          absl::Span<const TensorView> outputs,
                          absl::Span<const size_t> in_place = {});

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_EXCHANGE_BUFFER_CHECKS_H_
