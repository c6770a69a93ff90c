#include "shardkit/collectives/exchange/buffer_checks.h"

#include <algorithm>
#include <cstdint>
#include <string>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/cuda/memory.h"
#include "shardkit/tensor/kernels/aliasing.h"

namespace shardkit::internal {
namespace {

// The addresses between a view's first and last byte.
struct Extent {
  uintptr_t begin;
  uintptr_t end;
  const StridedArray* view;
  bool output;
  size_t index;  // In its list.

  std::string ToString() const {
    return absl::StrCat(output ? "output " : "input ", index, " (of shape ",
                        view->shape().ToString(), ")");
  }
};

Extent ExtentOf(const StridedArray& view, bool output, size_t index) {
  const auto begin = reinterpret_cast<uintptr_t>(view.data());
  return {begin, begin + SpanBytes(view), &view, output, index};
}

}  // namespace

bool SameView(const ConstTensorView& a, const ConstTensorView& b) {
  if (a.data() != b.data() || TypeOf(a) != TypeOf(b)) return false;
  for (int d = 0; d < a.ndim(); ++d) {
    if (a.shape()[d] > 1 && a.strides()[d] != b.strides()[d]) return false;
  }
  return true;
}

absl::Status CheckType(absl::string_view what, const ConstTensorView& view,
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
                          absl::Span<const TensorView> outputs) {
  absl::InlinedVector<Extent, 4> extents;
  extents.reserve(inputs.size() + outputs.size());
  for (const ConstTensorView& input : inputs) {
    SHARDKIT_RETURN_IF_ERROR(CheckAccessible(input));
    if (input.num_elements() > 0)
      extents.push_back(ExtentOf(input, false, &input - inputs.data()));
  }
  if (outputs.empty()) return absl::OkStatus();
  for (const TensorView& output : outputs) {
    SHARDKIT_RETURN_IF_ERROR(CheckWritable(output));
    if (output.num_elements() > 0)
      extents.push_back(ExtentOf(output, true, &output - outputs.data()));
  }
  std::sort(extents.begin(), extents.end(),
            [](const Extent& a, const Extent& b) { return a.begin < b.begin; });
  for (auto* a = extents.begin(); a != extents.end(); ++a) {
    for (auto* b = a + 1; b != extents.end() && b->begin < a->end; ++b) {
      if ((a->output || b->output) && MayShareMemory(*a->view, *b->view)) {
        return Invalid((a->output ? a : b)->ToString(), " shares memory with ",
                       (a->output ? b : a)->ToString());
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace shardkit::internal
