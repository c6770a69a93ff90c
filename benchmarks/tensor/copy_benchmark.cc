// The strided copy beside memcpy. Rates count the bytes that arrive.

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "benchmark/benchmark.h"
#include "shardkit/tensor/copy.h"
#include "shardkit/tensor/kernels/byte_view.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit {
namespace {

constexpr int64_t kBytes = int64_t{128} << 20;
constexpr int64_t kChunkBytes = int64_t{256} << 10;

Tensor Touched(DType dtype, absl::Span<const int64_t> shape) {
  return Tensor::Zeros(dtype, shape).value();
}

// About kBytes in rows of `width`: the left half of a matrix.
Tensor Rows(int64_t width) {
  return Touched(DType::kU8, {kBytes / width, 2 * width})
      .Narrow(1, 0, width)
      .value();
}

// A transposed matrix of about kBytes, whose rows in memory have `width`
// elements.
Tensor Transposed(DType dtype, int64_t width) {
  const int64_t height = kBytes * 8 / BitWidth(dtype) / width;
  return Touched(dtype, {height, width}).Transpose(0, 1).value();
}

void TimeCopy(benchmark::State& state, const Tensor& from, const Tensor& to) {
  for ([[maybe_unused]] auto step : state) {
    if (!Copy(from, to).ok()) state.SkipWithError("the copy failed");
  }
  state.SetBytesProcessed(state.iterations() * from.num_bytes());
}

void TimeCopy(benchmark::State& state, const Tensor& from) {
  TimeCopy(state, from, Touched(from.dtype(), from.shape().dims()));
}

// Includes allocating, faulting in and releasing the result.
void TimeClone(benchmark::State& state, const Tensor& from) {
  for ([[maybe_unused]] auto step : state) Clone(from).value();
  state.SetBytesProcessed(state.iterations() * from.num_bytes());
}

// Passes the whole tensor through one chunk of scratch, as a transport does.
void TimeChunks(benchmark::State& state, const Tensor& tensor, bool pack) {
  const Tensor scratch = Touched(DType::kU8, {kChunkBytes});
  const internal::ByteView stream(tensor);
  for ([[maybe_unused]] auto step : state) {
    for (int64_t begin = 0; begin < stream.size(); begin += kChunkBytes) {
      const int64_t count = std::min(kChunkBytes, stream.size() - begin);
      if (pack) {
        stream.Pack(begin, count, scratch.data());
      } else {
        stream.Unpack(begin, count, scratch.data());
      }
    }
  }
  state.SetBytesProcessed(state.iterations() * stream.size());
}

void Memcpy(benchmark::State& state, bool fresh) {
  const Tensor from = Touched(DType::kU8, {kBytes});
  const Tensor reused = Touched(DType::kU8, {kBytes});
  for ([[maybe_unused]] auto step : state) {
    const Tensor to =
        fresh ? Tensor::Empty(DType::kU8, {kBytes}).value() : reused;
    std::memcpy(to.data(), from.data(), kBytes);
    benchmark::ClobberMemory();
  }
  state.SetBytesProcessed(state.iterations() * kBytes);
}

void CopyContiguous(benchmark::State& state) {
  TimeCopy(state, Touched(DType::kU8, {kBytes}));
}
void CloneContiguous(benchmark::State& state) {
  TimeClone(state, Touched(DType::kU8, {kBytes}));
}
void CopyFromRows(benchmark::State& state) {
  TimeCopy(state, Rows(state.range(0)));
}
void CloneRows(benchmark::State& state) {
  TimeClone(state, Rows(state.range(0)));
}
void PackRows(benchmark::State& state) {
  TimeChunks(state, Rows(state.range(0)), /*pack=*/true);
}
void UnpackRows(benchmark::State& state) {
  TimeChunks(state, Rows(state.range(0)), /*pack=*/false);
}

void CopyToRows(benchmark::State& state) {
  const Tensor to = Rows(state.range(0));
  TimeCopy(state, Touched(DType::kU8, to.shape().dims()), to);
}

void CopyTransposed(benchmark::State& state, DType dtype) {
  TimeCopy(state, Transposed(dtype, state.range(0)));
}
void PackTransposed(benchmark::State& state) {
  TimeChunks(state, Transposed(DType::kF32, state.range(0)), /*pack=*/true);
}
void UnpackTransposed(benchmark::State& state) {
  TimeChunks(state, Transposed(DType::kF32, state.range(0)), /*pack=*/false);
}

// The fixed cost of a call, checks included.
void CopySmall(benchmark::State& state) {
  TimeCopy(state, Touched(DType::kF32, {16, 32}).Narrow(1, 0, 16).value());
}

using Benchmark = benchmark::internal::Benchmark;

void Large(Benchmark* b) { b->Unit(benchmark::kMillisecond); }

void RowBytes(Benchmark* b) {
  for (int64_t width : {4, 12, 16, 64, 256, 1024, 1500, 5000, 16384})
    b->Arg(width);
  Large(b);
}

// A power of two is the worst case for the caches.
void RowElements(Benchmark* b) { Large(b->Arg(3)->Arg(5000)->Arg(8192)); }

BENCHMARK_CAPTURE(Memcpy, reused, false)->Apply(Large);
BENCHMARK_CAPTURE(Memcpy, fresh, true)->Apply(Large);
BENCHMARK(CopyContiguous)->Apply(Large);
BENCHMARK(CloneContiguous)->Apply(Large);
BENCHMARK(CopyFromRows)->Apply(RowBytes);
BENCHMARK(CopyToRows)->Apply(RowBytes);
BENCHMARK(CloneRows)->Apply(RowBytes);
BENCHMARK(PackRows)->Apply(RowBytes);
BENCHMARK(UnpackRows)->Apply(RowBytes);
BENCHMARK_CAPTURE(CopyTransposed, U8, DType::kU8)->Apply(RowElements);
BENCHMARK_CAPTURE(CopyTransposed, BF16, DType::kBF16)->Apply(RowElements);
BENCHMARK_CAPTURE(CopyTransposed, F32, DType::kF32)->Apply(RowElements);
BENCHMARK_CAPTURE(CopyTransposed, F64, DType::kF64)->Apply(RowElements);
BENCHMARK_CAPTURE(CopyTransposed, C128, DType::kC128)->Apply(RowElements);
BENCHMARK(PackTransposed)->Apply(RowElements);
BENCHMARK(UnpackTransposed)->Apply(RowElements);
BENCHMARK(CopySmall);

}  // namespace
}  // namespace shardkit

BENCHMARK_MAIN();
