#ifndef SHARDKIT_TENSOR_KERNELS_BYTE_VIEW_H_
#define SHARDKIT_TENSOR_KERNELS_BYTE_VIEW_H_

#include <cstddef>
#include <cstdint>

#include "absl/container/inlined_vector.h"
#include "absl/functional/function_ref.h"
#include "shardkit/tensor/kernels/copy_loop.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

// The elements of an array, in row-major order, as a sequence of bytes. Borrows
// the memory but not the array, and checks nothing. Copying through it never
// allocates; making one does only for more than four strided dimensions.
class ByteView {
 public:
  ByteView() = default;
  explicit ByteView(const StridedArray& array);

  int64_t size() const { return size_; }

  // A view on a CUDA device is copied by a CopyQueue.
  bool on_device() const { return device_ >= 0; }
  int device() const { return device_; }

  // The first byte if the sequence is one run in host memory, otherwise null.
  // May be null for an empty sequence.
  std::byte* contiguous() const {
    return axes_.empty() && !on_device() ? data_ : nullptr;
  }

  // Copy the bytes [begin, begin + count) of the sequence out of or into a view
  // in host memory. The range must lie within the sequence, but may cut through
  // elements. Unpack requires a view that passes CheckWritable.
  void Pack(int64_t begin, int64_t count, std::byte* out) const;
  void Unpack(int64_t begin, int64_t count, const std::byte* in) const;

  // Cuts such a range into a few rectangular copies, each from `first` in the
  // view to byte `at` of the range.
  using VisitBox =
      absl::FunctionRef<void(CopyLoop& loop, std::byte* first, int64_t at)>;
  void ForEachBox(int64_t begin, int64_t count, VisitBox visit) const;

 private:
  std::byte* data_ = nullptr;
  int64_t size_ = 0;
  // A CopyLoop from the view to the sequence, stored compactly.
  absl::InlinedVector<Axis, 4> axes_;
  int64_t run_ = 0;
  int device_ = -1;
};

// What Copy does in host memory, after its checks. The two arrays must not
// share memory.
void CopyUnchecked(const StridedArray& from, const StridedArray& to);

// The same for the bytes [begin, begin + count) of the sequence. One of the
// arrays must be contiguous.
void CopySliceUnchecked(const StridedArray& from, const StridedArray& to,
                        int64_t begin, int64_t count);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_BYTE_VIEW_H_
