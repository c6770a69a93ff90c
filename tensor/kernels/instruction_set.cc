#include "shardkit/tensor/kernels/instruction_set.h"

#include <vector>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace shardkit::internal {
namespace {

InstructionSet DetectInstructionSet() {
#ifdef __x86_64__
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __builtin_cpu_init();
  if (__builtin_cpu_supports("avx2") &&
      __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0) {
    const bool avx512 = __builtin_cpu_supports("avx512f") &&
                        __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") &&
                        __builtin_cpu_supports("avx512vl");
    return avx512 ? InstructionSet::kAvx512 : InstructionSet::kAvx2;
  }
#endif
  return InstructionSet::kBaseline;
}

}  // namespace

InstructionSet BestInstructionSet() {
  static const InstructionSet best = DetectInstructionSet();
  return best;
}

std::vector<InstructionSet> AvailableInstructionSets() {
  std::vector<InstructionSet> sets;
  for (int i = 0; i <= static_cast<int>(BestInstructionSet()); ++i) {
    sets.push_back(static_cast<InstructionSet>(i));
  }
  return sets;
}

absl::string_view InstructionSetName(InstructionSet set) {
  constexpr absl::string_view kNames[] = {"baseline", "avx2", "avx512"};
  return kNames[static_cast<int>(set)];
}

}  // namespace shardkit::internal
