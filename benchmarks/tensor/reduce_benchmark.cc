// One in-place step of each reduction, named DTYPE/OP/INSTRUCTIONS/BYTES. Rates
// count the bytes of one operand.

#include <cstdint>

#include "absl/strings/str_cat.h"
#include "benchmark/benchmark.h"
#include "shardkit/tensor/kernels/reduce.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {
namespace {

constexpr int64_t kInCache = int64_t{128} << 10;
constexpr int64_t kInMemory = int64_t{128} << 20;

void Step(benchmark::State& state, const Reducer& reducer, int64_t divisor) {
  const int64_t bytes = state.range(0);
  const Tensor total = Tensor::Zeros(DType::kU8, {bytes}).value();
  const Tensor addend = Tensor::Zeros(DType::kU8, {bytes}).value();
  for ([[maybe_unused]] auto step : state) {
    reducer.Step(total.data(), addend.data(), total.data(),
                 bytes / reducer.element_bytes(), /*first=*/true, /*last=*/true,
                 divisor);
  }
  state.SetBytesProcessed(state.iterations() * bytes);
}

void Register(DType dtype, ReduceOp op, InstructionSet set) {
  const absl::StatusOr<Reducer> reducer = Reducer::Create(dtype, op, set);
  if (!reducer.ok()) return;
  const bool best = set == BestInstructionSet();
  auto* const added = benchmark::RegisterBenchmark(
      absl::StrCat(DTypeName(dtype), "/", ReduceOpName(op), "/",
                   InstructionSetName(set))
          .c_str(),
      Step, *reducer, op == ReduceOp::kAvg ? 3 : 1);
  added->Unit(benchmark::kMicrosecond)->Arg(kInCache);
  if (best && op == ReduceOp::kSum) added->Arg(64)->Arg(kInMemory);
}

void RegisterAll() {
  for (DType dtype : {DType::kF32, DType::kBF16, DType::kF16, DType::kF64,
                      DType::kC64, DType::kI32, DType::kU8, DType::kBool}) {
    for (ReduceOp op : {ReduceOp::kSum, ReduceOp::kAvg, ReduceOp::kProduct,
                        ReduceOp::kMax, ReduceOp::kBitXor}) {
      for (InstructionSet set : AvailableInstructionSets()) {
        Register(dtype, op, set);
      }
    }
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
