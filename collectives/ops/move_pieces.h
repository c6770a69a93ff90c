#ifndef SHARDKIT_COLLECTIVES_OPS_MOVE_PIECES_H_
#define SHARDKIT_COLLECTIVES_OPS_MOVE_PIECES_H_

// The calls in which only a piece's sender and receiver know its type.
//
// If every receiver has an output, one agreement is enough: each end of each
// transfer votes with a digest of the type that it has, and equal ones cancel.
// Otherwise some receiver has yet to allocate, or has the wrong type. Then the
// types travel first, and the pieces follow in a call of their own.

#include <optional>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/operation/operation.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {

// Who sends a piece to whom in one call, as this rank sees it.
struct PiecePattern {
  // Consecutive group ranks, which may include this one.
  struct Peers {
    int first = 0;
    int count = 0;

    // The place of `rank` among them, or -1.
    int IndexOf(int rank) const {
      return rank >= first && rank - first < count ? rank - first : -1;
    }
  };

  absl::string_view name;
  Peers receivers = {};
  Peers senders = {};
  // One for each receiver, or a single one for all of them if `repeats`.
  absl::Span<const ConstTensorView> pieces = {};
  bool repeats = false;
  absl::string_view pieces_name = "pieces";
  // A rank that all must agree on, and what to call it, as in "the root".
  absl::string_view pivot_name = "";
  GroupRank pivot = {};
  std::optional<int> partner = {};

  bool sends() const { return receivers.count > 0; }
  const ConstTensorView& piece(int index) const {
    return pieces[repeats ? 0 : index];
  }
};

// Moves the pieces into `out`, which has one tensor for each sender.
class MovePieces : public Operation {
 public:
  MovePieces(Communicator& group, const PiecePattern& pattern,
             absl::Span<const TensorView> out)
      : Operation(pattern.name, pattern.partner, pattern.sends()),
        group_(group),
        pattern_(pattern),
        out_(out) {}

  absl::Status Build(Exchange& exchange) override;
  bool ListArguments(ArgumentList& list) const override;
  void Describe(Signature& signature) const override;
  void WriteNote(Note& note) const override;
  absl::Status Reconcile(const Note& note) override;

 private:
  Communicator& group_;
  PiecePattern pattern_;
  absl::Span<const TensorView> out_;
};

// Moves the pieces into new tensors, that of sender i on `device_of(i)`.
absl::StatusOr<std::vector<Tensor>> MovePiecesToNew(
    Communicator& group, const PiecePattern& pattern,
    absl::FunctionRef<Device(int)> device_of);

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_OPS_MOVE_PIECES_H_
