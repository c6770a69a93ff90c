// Casts in one process. FROM/TO/INSTRUCTIONS stays in the cache. FROM/TO/LAYOUT
// moves a large matrix, and equal dtypes show what a plain copy costs. Rates
// count the bytes read and written.

#include <cstdint>
#include <cstring>
#include <utility>

#include "absl/strings/str_cat.h"
#include "benchmark/benchmark.h"
#include "shardkit/tensor/kernels/cast.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {
namespace {

enum class Arrangement : uint8_t { kContiguous, kTransposed, kShortRows };

// Every byte is set, so that the pages are distinct. The numbers are normal.
Tensor Touched(DType dtype, absl::Span<const int64_t> shape) {
  Tensor tensor = Tensor::Empty(dtype, shape).value();
  std::memset(tensor.data(), 0x3f, tensor.num_bytes());
  return tensor;
}

void InCache(benchmark::State& state, DType from, DType to,
             InstructionSet set) {
  constexpr int64_t kCount = 32 << 10;
  const Tensor in = Touched(from, {kCount});
  const Tensor out = Touched(to, {kCount});
  for ([[maybe_unused]] auto step : state) {
    CastElements(from, in.data(), to, out.data(), kCount, set);
  }
  state.SetBytesProcessed(state.iterations() *
                          (in.num_bytes() + out.num_bytes()));
}

void InMemory(benchmark::State& state, DType from, DType to,
              Arrangement arrangement) {
  Tensor in = Touched(from, {8192, 4096});
  if (arrangement == Arrangement::kTransposed) in = in.Transpose(0, 1).value();
  if (arrangement == Arrangement::kShortRows) {
    in = in.Reshape({1 << 19, 64}).value().Narrow(1, 0, 32).value();
  }
  const Tensor out = Touched(to, in.shape().dims());
  for ([[maybe_unused]] auto step : state) CastCopy(in, out);
  state.SetBytesProcessed(state.iterations() *
                          (in.num_bytes() + out.num_bytes()));
}

template <typename Variant>
void Register(DType from, DType to, absl::string_view name,
              void (*run)(benchmark::State&, DType, DType, Variant),
              Variant variant) {
  benchmark::RegisterBenchmark(
      absl::StrCat(DTypeName(from), "/", DTypeName(to), "/", name).c_str(), run,
      from, to, variant)
      ->Unit(benchmark::kMicrosecond);
}

void RegisterAll() {
  using D = DType;
  for (const D other : {D::kF64, D::kF16, D::kBF16, D::kF8E4M3, D::kF8E5M2}) {
    for (const InstructionSet set : AvailableInstructionSets()) {
      Register(D::kF32, other, InstructionSetName(set), InCache, set);
      Register(other, D::kF32, InstructionSetName(set), InCache, set);
    }
  }
  for (const auto& [from, to] : {std::pair{D::kF32, D::kF32},
                                 {D::kF32, D::kBF16},
                                 {D::kBF16, D::kF32},
                                 {D::kBF16, D::kF16},
                                 {D::kBF16, D::kF8E4M3},
                                 {D::kF8E4M3, D::kBF16}}) {
    Register(from, to, "contiguous", InMemory, Arrangement::kContiguous);
    Register(from, to, "transposed", InMemory, Arrangement::kTransposed);
    Register(from, to, "short_rows", InMemory, Arrangement::kShortRows);
  }
}

}  // namespace
}  // namespace shardkit::internal

int main(int argc, char** argv) {
  shardkit::internal::RegisterAll();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
  return 0;
}
