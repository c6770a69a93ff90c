#ifndef SHARDKIT_TENSOR_KERNELS_BYTE_VIEW_H_
#define SHARDKIT_TENSOR_KERNELS_BYTE_VIEW_H_

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "shardkit/tensor/kernels/copy_loop.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

// The elements of an array, in row-major order, as a stream of bytes. Borrows
// the memory but not the array. Checks nothing, and uses no heap for up to four
// dimensions.
class ByteView {
 public:
  ByteView() = default;
  explicit ByteView(const StridedArray& array);

  int64_t size() const { return size_; }

  // A view on a CUDA device is copied by a CopyQueue.
  bool on_device() const { return device_ >= 0; }
  int device() const { return device_; }

  // The first byte if the stream is one run in host memory, otherwise null. May
  // be null for an empty stream.
  std::byte* contiguous() const {
    return loop_.axes.empty() && !on_device() ? data_ : nullptr;
  }

  // Copy the bytes [begin, begin + count) of the stream out of or into a view
  // in host memory. The range must lie within the stream, but may cut through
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
  CopyLoop loop_;  // From the view to the stream.
  int device_ = -1;
};

// What Copy does in host memory, after its checks. The two arrays must not
// share memory.
void CopyUnchecked(const StridedArray& from, const StridedArray& to);

// The same for the bytes [begin, begin + count) of the stream. One of the
// arrays must be contiguous.
void CopySliceUnchecked(const StridedArray& from, const StridedArray& to,
                        int64_t begin, int64_t count);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_BYTE_VIEW_H_
