// Copies of 256 MiB with a GPU on at least one side. The strided ones within a
// device aim at 80% of the speed of "within/dense", which is cudaMemcpyAsync.

#include <cstdint>
#include <functional>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/benchmarks/support/rank_benchmark.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/cuda/device_copy.h"

namespace shardkit::benchmarks {
namespace {

constexpr int64_t kSide = 8192;

using Make = std::function<absl::StatusOr<Tensor>(absl::Span<const int64_t>)>;

absl::StatusOr<Tensor> OnGpu(absl::Span<const int64_t> shape) {
  return Tensor::Empty(DType::kF32, shape, Device::Cuda(0));
}

absl::StatusOr<Tensor> Pageable(absl::Span<const int64_t> shape) {
  return Tensor::Empty(DType::kF32, shape);
}

absl::StatusOr<Tensor> Pinned(absl::Span<const int64_t> shape) {
  return Tensor::EmptyPinned(DType::kF32, shape);
}

absl::StatusOr<Tensor> Numbers(absl::Span<const int64_t> shape) {
  SHARDKIT_ASSIGN_OR_RETURN(Tensor values, Pageable(shape));
  SHARDKIT_ASSIGN_OR_RETURN(const auto elements, values.Values<float>());
  int next = 0;
  for (float& element : elements) element = static_cast<float>(next++ % 999983);
  return values;
}

absl::StatusOr<Job> CopyJob(const Make& make_from, const Make& make_to,
                            int64_t columns) {
  const Dims shape = {kSide * kSide / columns, columns};
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor values, Numbers(shape));
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor from, make_from(shape));
  SHARDKIT_ASSIGN_OR_RETURN(const Tensor to, make_to(shape));
  SHARDKIT_RETURN_IF_ERROR(Copy(values, from));
  return Job{[=](bool check) -> absl::Status {
    SHARDKIT_RETURN_IF_ERROR(Copy(from, to));
    return !check || BitwiseEqual(to, values)
               ? absl::OkStatus()
               : absl::DataLossError("the copy differs");
  }};
}

void Add(const std::string& name, const Make& from, const Make& to,
         int64_t columns = kSide) {
  Register({name, /*ranks=*/1, /*calls=*/5, kSide * kSide * 4,
            [=](const ProcessGroup&) { return CopyJob(from, to, columns); }});
}

// The bandwidth counts the mean of the bytes read and written, as a copy's
// does.
void AddCast(DType from, DType to, bool transposed) {
  const auto set_up = [=](const ProcessGroup&) -> absl::StatusOr<Job> {
    SHARDKIT_ASSIGN_OR_RETURN(const Tensor numbers, Numbers({kSide, kSide}));
    SHARDKIT_ASSIGN_OR_RETURN(
        Tensor in, Tensor::Empty(from, numbers.shape(), Device::Cuda(0)));
    SHARDKIT_ASSIGN_OR_RETURN(
        const Tensor out, Tensor::Empty(to, numbers.shape(), Device::Cuda(0)));
    SHARDKIT_RETURN_IF_ERROR(internal::CopyAnywhere(numbers, in));
    SHARDKIT_ASSIGN_OR_RETURN(in, in.Transpose(0, transposed ? 1 : 0));
    return Job{[=](bool check) -> absl::Status {
      SHARDKIT_RETURN_IF_ERROR(internal::CopyAnywhere(in, out));
      if (!check) return absl::OkStatus();
      SHARDKIT_ASSIGN_OR_RETURN(const Tensor on_host, Clone(in, Device()));
      SHARDKIT_ASSIGN_OR_RETURN(const Tensor expected,
                                Tensor::Empty(to, out.shape()));
      SHARDKIT_RETURN_IF_ERROR(internal::CopyAnywhere(on_host, expected));
      return BitwiseEqual(out, expected)
                 ? absl::OkStatus()
                 : absl::DataLossError("the cast differs");
    }};
  };
  Register({absl::StrCat("within/", transposed ? "transposed_" : "",
                         DTypeName(from), "_to_", DTypeName(to)),
            /*ranks=*/1, /*calls=*/5,
            kSide * kSide * (BitWidth(from) + BitWidth(to)) / 16, set_up});
}

void RegisterAll() {
  if (!HasGpu()) return;
  const Make left_half =
      [](absl::Span<const int64_t> shape) -> absl::StatusOr<Tensor> {
    SHARDKIT_ASSIGN_OR_RETURN(const Tensor wide,
                              OnGpu({shape[0], 2 * shape[1]}));
    return wide.Narrow(1, 0, shape[1]);
  };
  const Make transposed =
      [](absl::Span<const int64_t> shape) -> absl::StatusOr<Tensor> {
    SHARDKIT_ASSIGN_OR_RETURN(const Tensor tall, OnGpu({shape[1], shape[0]}));
    return tall.Transpose(0, 1);
  };
  Add("within/dense", OnGpu, OnGpu);
  for (const int64_t columns : {1, 4, 64, 4096}) {
    const std::string rows = absl::StrCat("rows_of_", 4 * columns, "_bytes");
    Add("within/" + rows, left_half, OnGpu, columns);
    Add("to_pinned/" + rows, left_half, Pinned, columns);
  }
  Add("within/transposed", transposed, OnGpu);
  for (const auto& [from, to] : {std::pair(DType::kF32, DType::kBF16),
                                 {DType::kBF16, DType::kF32},
                                 {DType::kF32, DType::kF16},
                                 {DType::kBF16, DType::kBF16}}) {
    AddCast(from, to, /*transposed=*/true);
    if (from != to) AddCast(from, to, /*transposed=*/false);
  }
  Add("to_pinned/dense", OnGpu, Pinned);
  Add("from_pinned/dense", Pinned, OnGpu);
  Add("to_pageable/dense", OnGpu, Pageable);
  Add("from_pageable/dense", Pageable, OnGpu);
}

}  // namespace
}  // namespace shardkit::benchmarks

int main(int argc, char** argv) {
  return shardkit::benchmarks::Main(argc, argv,
                                    shardkit::benchmarks::RegisterAll);
}
