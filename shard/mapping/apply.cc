#include "shardkit/shard/mapping/apply.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/cuda/device_copy.h"
#include "shardkit/tensor/kernels/byte_view.h"
#include "shardkit/tensor/kernels/cast.h"

namespace shardkit::internal {
namespace {

Box BoxAt(absl::Span<const int64_t> offsets, const StridedArray& view) {
  Box box = Box::Whole(view.shape());
  box.offsets.assign(offsets.begin(), offsets.end());
  return box;
}

// A copy on the host that has been cast to each of `dtypes`, of which there is
// at least one.
absl::StatusOr<Tensor> CastInTurn(ConstTensorView from,
                                  absl::Span<const DType> dtypes) {
  Tensor last;
  for (const DType dtype : dtypes) {
    SHARDKIT_ASSIGN_OR_RETURN(Tensor next, Tensor::Empty(dtype, from.shape()));
    SHARDKIT_RETURN_IF_ERROR(CopyAnywhere(from, next));
    last = std::move(next);
    from = last;
  }
  return last;
}

// Casts do not keep the bits of a NaN, so any NaN equals any other.
bool EqualButForNaNs(const ConstTensorView& a, const ConstTensorView& b) {
  if (BitwiseEqual(a, b)) return true;
  if (!CanCast(a.dtype(), DType::kF64)) return false;
  const ByteView wide_a = ByteView(a).As(DType::kF64);
  const ByteView wide_b = ByteView(b).As(DType::kF64);
  std::array<double, 1024> xs;
  std::array<double, 1024> ys;
  const auto same = [](double x, double y) {
    return std::isnan(x) ? std::isnan(y)
                         : x == y && std::signbit(x) == std::signbit(y);
  };
  for (int64_t at = 0; at < wide_a.size(); at += sizeof(xs)) {
    const int64_t bytes = std::min<int64_t>(sizeof(xs), wide_a.size() - at);
    wide_a.Pack(at, bytes, reinterpret_cast<std::byte*>(xs.data()));
    wide_b.Pack(at, bytes, reinterpret_cast<std::byte*>(ys.data()));
    if (!std::equal(xs.begin(), xs.begin() + bytes / sizeof(double), ys.begin(),
                    same))
      return false;
  }
  return true;
}

}  // namespace

absl::Status CopyPiece(const MappedPiece& piece, const ConstTensorView& source,
                       absl::Span<const int64_t> source_offsets,
                       const TensorView& result,
                       absl::Span<const int64_t> result_offsets) {
  const std::vector<MappedPiece> parts = ClipPieces(
      ClipPieces({&piece, 1}, kInSource, BoxAt(source_offsets, source)),
      kInResult, BoxAt(result_offsets, result));
  for (const MappedPiece& part : parts) {
    SHARDKIT_ASSIGN_OR_RETURN(
        ConstTensorView from,
        ViewOfPiece(part, kInSource, source, source_offsets));
    SHARDKIT_ASSIGN_OR_RETURN(
        const TensorView to,
        ViewOfPiece(part, kInResult, result, result_offsets));
    Tensor rounded;
    if (!part.via.empty()) {
      SHARDKIT_ASSIGN_OR_RETURN(rounded, CastInTurn(from, part.via));
      from = rounded;
    }
    SHARDKIT_RETURN_IF_ERROR(CopyAnywhere(from, to));
  }
  return absl::OkStatus();
}

absl::Status FillPadding(const LoweredTensor& tensor, const TensorView& result,
                         absl::Span<const int64_t> offsets) {
  for (const MappedPiece& part :
       ClipPieces(tensor.padding, kInResult, BoxAt(offsets, result))) {
    SHARDKIT_ASSIGN_OR_RETURN(const TensorView zeros,
                              ViewOfPiece(part, kInResult, result, offsets));
    SHARDKIT_RETURN_IF_ERROR(FillZero(zeros));
  }
  return absl::OkStatus();
}

absl::Status CheckCopy(const std::string& name, const LoweredTensor& tensor,
                       const LoweredTensor::Copy& copy,
                       const ConstTensorView& from_pieces,
                       const ConstTensorView& from_copy) {
  ConstTensorView expected = from_pieces;
  Tensor rounded;
  if (!copy.rounded_to.empty()) {
    std::vector<DType> dtypes = copy.rounded_to;
    dtypes.push_back(from_copy.dtype());
    SHARDKIT_ASSIGN_OR_RETURN(rounded, CastInTurn(from_pieces, dtypes));
    expected = rounded;
  }
  if (EqualButForNaNs(expected, from_copy)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat(
      Quote(tensor.sources.front()), " and ", Quote(copy.sources.front()),
      " are copies of ", Quote(name), ", but have come to differ"));
}

}  // namespace shardkit::internal
