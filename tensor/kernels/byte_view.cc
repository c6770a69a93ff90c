#include "shardkit/tensor/kernels/byte_view.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/types/span.h"
#include "shardkit/tensor/kernels/cast.h"
#include "shardkit/tensor/kernels/strided_copy.h"
#include "shardkit/tensor/kernels/uncached_stores.h"

namespace shardkit::internal {
namespace {

// Visits the bytes [begin, end) of the sequence that `axes` and `run` describe
// at `view`.
void CutIntoBoxes(absl::Span<const Axis> axes, int64_t run, std::byte* view,
                  int64_t begin, int64_t end, int64_t at,
                  ByteView::VisitBox visit) {
  if (axes.empty()) {
    CopyLoop loop;
    loop.run = end - begin;
    if (begin < end) visit(loop, view + begin, at);
    return;
  }
  // A partial slab along the outermost axis, whole ones, then a partial one.
  const int64_t slab = axes[0].to_stride;
  while (begin < end) {
    std::byte* const first = view + begin / slab * axes[0].from_stride;
    const int64_t skip = begin % slab;
    const int64_t whole = skip == 0 ? (end - begin) / slab : 0;
    int64_t count = whole * slab;
    if (whole > 0) {
      CopyLoop loop{{axes.begin(), axes.end()}, run};
      loop.axes[0].size = whole;
      visit(loop, first, at);
    } else {
      count = std::min(end - begin, slab - skip);
      CutIntoBoxes(axes.subspan(1), run, first, skip, skip + count, at, visit);
    }
    begin += count;
    at += count;
  }
}

void CopyBox(CopyLoop& loop, const std::byte* from, std::byte* to,
             Stores stores) {
  if (loop.axes.empty() && stores == Stores::kCached) {
    std::memcpy(to, from, loop.run);
  } else {
    StridedCopy(std::move(loop), from, to, stores);
  }
}

Stores StoresFor(int64_t target_bytes) {
  return target_bytes >= kMinUncachedBytes ? Stores::kUncached
                                           : Stores::kCached;
}

// The loop from an array to the sequence of its bytes.
CopyLoop PackingLoop(const StridedArray& array) {
  CopyLoop loop = MakeCopyLoop(array, array);
  int64_t stride = loop.run;
  for (auto axis = loop.axes.rbegin(); axis != loop.axes.rend(); ++axis) {
    axis->to_stride = stride;
    stride *= axis->size;
  }
  return loop;
}

auto PackInto(std::byte* out, Stores stores) {
  return [=](CopyLoop& loop, std::byte* first, int64_t at) {
    CopyBox(loop, first, out + at, stores);
  };
}

auto UnpackFrom(const std::byte* in, Stores stores) {
  return [=](CopyLoop& loop, std::byte* first, int64_t at) {
    Reverse(loop);
    CopyBox(loop, in + at, first, stores);
  };
}

// The size of so many bytes of `from` elements, once they are cast to `to`.
int64_t CastBytes(int64_t bytes, DType from, DType to) {
  return bytes / (BitWidth(from) / 8) * (BitWidth(to) / 8);
}

void CastSlice(const StridedArray& from, const StridedArray& to, int64_t begin,
               int64_t end) {
  const DType packed = (to.is_contiguous() ? to : from).dtype();
  begin = CastBytes(begin, from.dtype(), packed);
  const int64_t count = CastBytes(end, from.dtype(), packed) - begin;
  if (to.is_contiguous()) {
    ByteView(from).As(packed).Pack(begin, count, MutableData(to) + begin);
  } else {
    ByteView(to).As(packed).Unpack(begin, count, from.data() + begin);
  }
}

}  // namespace

ByteView::ByteView(const StridedArray& array)
    : data_(MutableData(array)),
      size_(array.num_bytes()),
      device_(array.device().is_cuda() ? array.device().index() : -1),
      dtype_(array.dtype()),
      stored_dtype_(array.dtype()) {
  run_ = size_;
  if (array.is_contiguous()) return;
  const CopyLoop loop = PackingLoop(array);
  axes_.assign(loop.axes.begin(), loop.axes.end());
  run_ = loop.run;
}

ByteView ByteView::As(DType dtype) const {
  ByteView view = *this;
  if (dtype != dtype_) view.size_ = CastBytes(size_, dtype_, dtype);
  view.dtype_ = dtype;
  return view;
}

int64_t ByteView::StoredBytes(int64_t bytes) const {
  return CastBytes(bytes, dtype_, stored_dtype_);
}

void ByteView::ForEachBox(int64_t begin, int64_t count, VisitBox visit) const {
  CutIntoBoxes(axes_, run_, data_, begin, begin + count, 0, visit);
}

void ByteView::Pack(int64_t begin, int64_t count, std::byte* out) const {
  if (count == 0) return;
  if (contiguous() != nullptr) {
    std::memcpy(out, data_ + begin, count);
    return;
  }
  if (!casts()) return ForEachBox(begin, count, PackInto(out, Stores::kCached));
  ForEachBox(StoredBytes(begin), StoredBytes(count),
             [&](CopyLoop& loop, std::byte* first, int64_t at) {
               StridedCast(std::move(loop), stored_dtype_, stored_dtype_, first,
                           dtype_, out + CastBytes(at, stored_dtype_, dtype_));
             });
}

void ByteView::Unpack(int64_t begin, int64_t count, const std::byte* in) const {
  if (count == 0) return;
  if (contiguous() != nullptr && StoresFor(size_) == Stores::kCached) {
    std::memcpy(data_ + begin, in, count);
    return;
  }
  if (!casts()) {
    return ForEachBox(begin, count, UnpackFrom(in, StoresFor(size_)));
  }
  ForEachBox(StoredBytes(begin), StoredBytes(count),
             [&](CopyLoop& loop, std::byte* first, int64_t at) {
               Reverse(loop);
               StridedCast(std::move(loop), stored_dtype_, dtype_,
                           in + CastBytes(at, stored_dtype_, dtype_),
                           stored_dtype_, first);
             });
}

void CopyUnchecked(const StridedArray& from, const StridedArray& to) {
  CastCopy(from, to);
}

void CopySliceUnchecked(const StridedArray& from, const StridedArray& to,
                        int64_t begin, int64_t count) {
  if (from.dtype() != to.dtype()) {
    return CastSlice(from, to, begin, begin + count);
  }
  const Stores stores = StoresFor(to.num_bytes());
  const auto cut = [&](const StridedArray& strided, ByteView::VisitBox visit) {
    const CopyLoop loop = PackingLoop(strided);
    CutIntoBoxes(loop.axes, loop.run, MutableData(strided), begin,
                 begin + count, 0, visit);
  };
  if (to.is_contiguous()) {
    cut(from, PackInto(MutableData(to) + begin, stores));
  } else {
    cut(to, UnpackFrom(from.data() + begin, stores));
  }
}

}  // namespace shardkit::internal
