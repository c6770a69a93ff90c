#ifndef SHARDKIT_TENSOR_KERNELS_INSTRUCTION_SET_H_
#define SHARDKIT_TENSOR_KERNELS_INSTRUCTION_SET_H_

#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"

namespace shardkit::internal {

// Which vector instructions a cast or a reduction uses. The results have the
// same bits. A processor that has one of these has the earlier ones too.
enum class InstructionSet : uint8_t {
  kBaseline,  // What the compiler may assume: SSE2 on x86-64, NEON on Arm.
  kAvx2,      // With F16C.
  kAvx512,    // F, BW, DQ and VL.
};

// The last of those that this processor has.
InstructionSet BestInstructionSet();

// All that it has, for tests and benchmarks.
std::vector<InstructionSet> AvailableInstructionSets();

// "baseline", "avx2" or "avx512".
absl::string_view InstructionSetName(InstructionSet set);

}  // namespace shardkit::internal

#endif  // SHARDKIT_TENSOR_KERNELS_INSTRUCTION_SET_H_
