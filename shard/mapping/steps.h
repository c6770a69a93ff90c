#ifndef SHARDKIT_SHARD_MAPPING_STEPS_H_
#define SHARDKIT_SHARD_MAPPING_STEPS_H_

// What each step does to the types and pieces of tensors. An error leaves them
// in no particular state.

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "shardkit/shard/plan/mapped_piece.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// A tensor on its way through a rule. A piece's `source` numbers an operand,
// one use of a source by the rule. Its `via` has every cast so far that rounds.
struct Draft {
  // All of one operand.
  Draft(int operand, const TensorType& type);

  TensorType type;
  std::vector<int> operands;  // Never empty, and in the order of joining.
  std::vector<MappedPiece> pieces;
  std::vector<MappedPiece> padding;
  std::vector<std::vector<int64_t>> sections;  // As in Mapping::Result.
  bool cast = false;  // Whether a step has chosen its dtype.
};

absl::StatusOr<Draft> ConcatDrafts(std::vector<Draft> parts, int64_t dim);
// The parts have one type.
absl::StatusOr<Draft> StackDrafts(std::vector<Draft> parts);

// `operand_types` has the type of each operand of the rule.
absl::StatusOr<std::vector<Draft>> SplitDraft(
    const Draft& whole, int64_t dim, absl::Span<const int64_t> ratio,
    absl::Span<const TensorType> operand_types);
absl::Status CastDraft(Draft& draft, DType dtype,
                       absl::Span<const TensorType> operand_types);

absl::Status ReshapeDraft(Draft& draft, absl::Span<const int64_t> sizes);
absl::Status PermuteDraft(Draft& draft, absl::Span<const int64_t> order);
absl::Status PadDraft(Draft& draft, int64_t dim, int64_t multiple);

// For asking what could be done with a contiguous tensor of this type.
absl::StatusOr<ConstTensorView> ViewWithoutData(const TensorType& type);

// Adds a cast to `roundings`, the casts that have changed values which began as
// `first`, unless it cannot change them.
template <typename DTypes>
void AddRounding(DType first, DType next, DTypes& roundings) {
  const DType last = roundings.empty() ? first : roundings.back();
  if (next == last || BitWidth(next) > BitWidth(last)) return;
  // Every cast from F64 rounds to F32 first.
  if (!roundings.empty() && last == DType::kF32) roundings.pop_back();
  roundings.push_back(next);
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_SHARD_MAPPING_STEPS_H_
