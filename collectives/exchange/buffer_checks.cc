#include "shardkit/collectives/exchange/buffer_checks.h"

#include <algorithm>
#include <string>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/cuda/memory.h"
#include "shardkit/tensor/kernels/aliasing.h"

namespace shardkit::internal {

bool SameView(const StridedArray& a, const StridedArray& b) {
  if (a.data() != b.data() || a.dtype() != b.dtype() ||
      a.shape() != b.shape()) {
    return false;
  }
  for (int d = 0; d < a.ndim(); ++d) {
    if (a.shape()[d] > 1 && a.strides()[d] != b.strides()[d]) return false;
  }
  return true;
}

absl::Status CheckType(absl::string_view what, const StridedArray& view,
                       const TensorType& expected) {
  if (view.dtype() == expected.dtype && view.shape() == expected.shape) {
    return absl::OkStatus();
  }
  return Invalid(what, " is ", TypeOf(view).ToString(), "; expected ",
                 expected.ToString());
}

absl::Status CheckCount(absl::string_view what, size_t count, size_t expected) {
  if (count == expected) return absl::OkStatus();
  return Invalid("got ", count, " ", what, "; expected ", expected);
}

absl::Status CheckBuffers(absl::Span<const ConstTensorView> inputs,
                          absl::Span<const TensorView> outputs,
                          absl::Span<const size_t> in_place) {
  for (const ConstTensorView& input : inputs) {
    SHARDKIT_RETURN_IF_ERROR(CheckAccessible(input));
  }
  if (outputs.empty()) return absl::OkStatus();
  absl::InlinedVector<ArrayUse, 8> uses;
  uses.reserve(inputs.size() + outputs.size());
  for (const TensorView& output : outputs) {
    SHARDKIT_RETURN_IF_ERROR(CheckWritable(output));
    uses.push_back({&output, /*written=*/true});
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (std::binary_search(in_place.begin(), in_place.end(), i)) continue;
    uses.push_back({&inputs[i], /*written=*/false});
  }
  const auto found = FindSharedMemory(uses);
  if (!found) return absl::OkStatus();
  const auto name = [&](size_t use) {
    const auto& [array, written] = uses[use];
    const size_t index =
        written ? use
                : static_cast<const ConstTensorView*>(array) - inputs.data();
    return absl::StrCat(written ? "output " : "input ", index, " (of shape ",
                        array->shape().ToString(), ")");
  };
  auto [output, other] = *found;
  if (!uses[output].written) std::swap(output, other);
  return Invalid(name(output), " shares memory with ", name(other));
}

}  // namespace shardkit::internal
