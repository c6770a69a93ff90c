#include "shardkit/shard/checkpoint/compare.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <limits>
#include <memory>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/text/quoting.h"
#include "shardkit/shard/checkpoint/view/tensor_reader.h"
#include "shardkit/tensor/kernels/cast.h"

namespace shardkit {
namespace internal {
namespace {

// The global index of a slab's element number `element`.
Dims IndexInSlab(const Box& slab, int64_t element) {
  Dims index = slab.offsets;
  for (int dim = slab.ndim() - 1; dim >= 0; --dim) {
    index[dim] += element % slab.sizes[dim];
    element /= slab.sizes[dim];
  }
  return index;
}

bool IsComparedByValue(DType dtype) { return CanCast(dtype, DType::kF64); }

// Fills `values` with the slab's elements from number `begin` on.
void Widen(const ConstTensorView& slab, int64_t begin,
           absl::Span<double> values) {
  const std::byte* in = slab.data() + begin * (BitWidth(slab.dtype()) / 8);
  if (slab.dtype() == DType::kF64) {
    std::memcpy(values.data(), in, values.size() * sizeof(double));
    return;
  }
  CastElements(slab.dtype(), in, DType::kF64,
               reinterpret_cast<std::byte*>(values.data()),
               static_cast<int64_t>(values.size()));
}

double DistanceBetween(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a - b) ? std::numeric_limits<double>::infinity()
                           : std::fabs(a - b);
}

class Comparison {
 public:
  Comparison(const Checkpoint& first, const Checkpoint& second,
             const CompareOptions& options)
      : first_(first),
        second_(second),
        options_(options),
        tolerant_(options.atol || options.rtol),
        atol_(options.atol.value_or(0)),
        rtol_(options.rtol.value_or(0)),
        first_reader_(TensorReader::Of(ViewOf(first))),
        second_reader_(TensorReader::Of(ViewOf(second))) {}

  absl::StatusOr<std::vector<TensorDifference>> Run() {
    if (!(atol_ >= 0 && rtol_ >= 0)) {
      return Invalid("`atol` is ", atol_, " and `rtol` is ", rtol_,
                     "; expected numbers that are not negative");
    }
    std::vector<TensorDifference> differences;
    for (const auto& [name, type] : first_.tensors()) {
      TensorDifference difference = {name, type, {}, {}};
      const auto found = second_.tensors().find(name);
      if (found != second_.tensors().end()) difference.second = found->second;
      if (difference.second && AreComparable(type, *difference.second)) {
        SHARDKIT_RETURN_IF_ERROR(CompareTensor(difference));
        if (!difference.index) {
          if (difference.largest && options_.tolerated)
            options_.tolerated(difference);
          continue;
        }
      } else {
        Report(*ByteSize(type.dtype, type.shape));
      }
      differences.push_back(std::move(difference));
    }
    for (const auto& [name, type] : second_.tensors()) {
      if (first_.tensors().count(name) > 0) continue;
      differences.push_back({name, {}, type, {}});
    }
    return differences;
  }

 private:
  void Report(int64_t bytes) const {
    if (options_.progress) options_.progress(bytes);
  }

  bool AreComparable(const TensorType& a, const TensorType& b) const {
    return a == b ||
           (tolerant_ && a.shape == b.shape && CanCast(a.dtype, b.dtype));
  }

  absl::Status CompareTensor(TensorDifference& difference) {
    const std::string& name = difference.name;
    const TensorType& type = *difference.second;
    const bool by_value = IsComparedByValue(type.dtype);
    const auto compare = [&](size_t, const Box& slab,
                             const ConstTensorView& ours) -> absl::Status {
      Report(ours.num_bytes());
      if (difference.index && !by_value) return absl::OkStatus();
      const int64_t bytes =
          ElementsToBytes(slab.num_elements(), BitWidth(type.dtype));
      theirs_.resize(std::max<size_t>(theirs_.size(), bytes));
      SHARDKIT_ASSIGN_OR_RETURN(
          const TensorView theirs,
          TensorView::Create(theirs_.data(), type.dtype, slab.sizes));
      SHARDKIT_RETURN_IF_ERROR(second_reader_->ReadSlab(name, slab, theirs));
      if (ours.dtype() == type.dtype &&
          std::memcmp(ours.data(), theirs.data(), bytes) == 0) {
        return absl::OkStatus();
      }
      if (by_value) {
        CompareValues(slab, ours, theirs, difference);
      } else {
        const std::byte* at =
            std::mismatch(ours.data(), ours.data() + bytes, theirs.data())
                .first;
        difference.index =
            IndexInSlab(slab, (at - ours.data()) * 8 / BitWidth(type.dtype));
      }
      return absl::OkStatus();
    };
    return first_reader_->ForEachSlab(
        name, {Box::Whole(type.shape)}, compare,
        {std::max(first_reader_->SlabBytesOf(name),
                  second_reader_->SlabBytesOf(name))});
  }

  void CompareValues(const Box& slab, const ConstTensorView& ours,
                     const ConstTensorView& theirs,
                     TensorDifference& difference) const {
    constexpr int64_t kAtOnce = 1024;
    const int64_t width = BitWidth(ours.dtype()) / 8;
    std::optional<TensorDifference::Element>& largest = difference.largest;
    double a[kAtOnce], b[kAtOnce];
    for (int64_t begin = 0; begin < ours.num_elements(); begin += kAtOnce) {
      const int64_t count = std::min(kAtOnce, ours.num_elements() - begin);
      Widen(ours, begin, absl::MakeSpan(a, count));
      Widen(theirs, begin, absl::MakeSpan(b, count));
      for (int64_t i = 0, at = begin; i < count; ++i, ++at) {
        const double distance = DistanceBetween(a[i], b[i]);
        // Zeros of two signs, and two NaNs, can differ only in their bits.
        if (distance == 0 &&
            (tolerant_ ||
             std::memcmp(ours.data() + at * width, theirs.data() + at * width,
                         width) == 0)) {
          continue;
        }
        const bool close =
            tolerant_ && std::isfinite(distance) &&
            distance <= atol_ + (b[i] == 0 ? 0 : rtol_ * std::fabs(b[i]));
        if (!close && difference.count++ == 0) {
          difference.index = IndexInSlab(slab, at);
          largest.reset();
        }
        if (close && difference.count > 0) continue;
        if (!largest || distance > largest->distance) {
          largest = {IndexInSlab(slab, at), a[i], b[i], distance};
        }
      }
    }
  }

  const Checkpoint& first_;
  const Checkpoint& second_;
  const CompareOptions& options_;
  const bool tolerant_;
  const double atol_;
  const double rtol_;
  const std::unique_ptr<TensorReader> first_reader_;
  const std::unique_ptr<TensorReader> second_reader_;
  std::vector<std::byte> theirs_;  // A slab of the second.
};

}  // namespace
}  // namespace internal

std::string TensorDifference::ToString() const {
  const std::string quoted = internal::Quote(name);
  if (!second) return absl::StrCat(quoted, " is only in the first");
  if (!first) return absl::StrCat(quoted, " is only in the second");
  if (index) {
    return absl::StrCat(quoted, " differs, first at index ",
                        DimsToString(*index));
  }
  if (largest) return absl::StrCat(quoted, " differs within the tolerance");
  return absl::StrCat(quoted, " is ", first->ToString(), " in the first and ",
                      second->ToString(), " in the second");
}

absl::StatusOr<std::vector<TensorDifference>> CompareCheckpoints(
    const Checkpoint& first, const Checkpoint& second,
    const CompareOptions& options) {
  return internal::CatchExceptions(
      [&] { return internal::Comparison(first, second, options).Run(); });
}

}  // namespace shardkit
