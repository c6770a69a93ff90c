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

  // The sequence of the same elements in another dtype, for which CanCast
  // holds. Pack casts them to it, and Unpack from it. Sizes and offsets then
  // count that dtype's bytes, and must not cut through an element.
  ByteView As(DType dtype) const;

  int64_t size() const { return size_; }

  // The sequence's dtype, and that of the elements in memory.
  DType dtype() const { return dtype_; }
  DType stored_dtype() const { return stored_dtype_; }
  bool casts() const { return dtype_ != stored_dtype_; }

  // The bytes that the elements of so many of the sequence's take in memory.
  // Only for a view that casts.
  int64_t StoredBytes(int64_t bytes) const;

  // A view on a CUDA device is copied by a CopyQueue.
  bool on_device() const { return device_ >= 0; }
  int device() const { return device_; }

  // The first byte if the sequence is one run in host memory, otherwise null.
  // May be null for an empty sequence.
  std::byte* contiguous() const {
    return axes_.empty() && !on_device() && !casts() ? data_ : nullptr;
  }

  // The same for a run in the memory of a device.
  std::byte* contiguous_on_device() const {
    return axes_.empty() && on_device() && !casts() ? data_ : nullptr;
  }

  // Copy the bytes [begin, begin + count) of the sequence out of or into a view
  // in host memory. The range must lie within the sequence, but may cut through
  // elements. Unpack requires a view that passes CheckWritable.
  void Pack(int64_t begin, int64_t count, std::byte* out) const;
  void Unpack(int64_t begin, int64_t count, const std::byte* in) const;

  // Cuts such a range into a few rectangular copies, each from `first` in the
  // view to byte `at` of the range. It counts stored bytes, and never casts.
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
  DType dtype_ = DType::kU8;
  DType stored_dtype_ = DType::kU8;
};

// What Copy does in host memory, after its checks. The two arrays must not
// share memory. If their dtypes differ, this is CastCopy.
void CopyUnchecked(const StridedArray& from, const StridedArray& to);

// The same for the bytes [begin, begin + count) of the source's sequence. One
// of the arrays must be contiguous. A cast takes the elements that end there.
void CopySliceUnchecked(const StridedArray& from, const StridedArray& to,
                        int64_t begin, int64_t count);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_BYTE_VIEW_H_
