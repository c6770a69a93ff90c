#ifndef SHARDKIT_COLLECTIVES_OPS_SHARED_STEPS_H_
#define SHARDKIT_COLLECTIVES_OPS_SHARED_STEPS_H_

// What several families of collectives need.

#include <cstddef>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/topology/relay.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/exchange/exchange.h"
#include "shardkit/collectives/operation/signature.h"
#include "shardkit/tensor/strided_array.h"

namespace shardkit::internal {

inline void DescribeType(Signature& signature, const StridedArray& tensor) {
  signature.Add("the dtype", DTypeName(tensor.dtype()));
  signature.Add("the shape", tensor.shape().dims());
}

template <typename View>
void DescribePieces(Signature& signature, const std::vector<View>& pieces) {
  for (size_t i = 0; i < pieces.size(); ++i) {
    if (signature.wants_text()) signature.SetSubject(absl::StrCat("piece ", i));
    DescribeType(signature, pieces[i]);
  }
}

// That there is one piece for each rank, and all are of one dtype.
absl::Status CheckAddends(const Communicator& group,
                          const ConstTensorViews& pieces);

// That `out` can hold a reduction of tensors like `addend`.
absl::Status CheckReduced(const StridedArray& out, const StridedArray& addend);

// Makes `stage` one that reduces. In a group of one, this only checks `op`.
absl::Status BeginReduction(const Communicator& group, DType dtype, ReduceOp op,
                            DType result, Stage& stage);

// Has each rank i reduce everyone's `addend(i)` into `out`. A group of one has
// nothing to do.
void AddAddends(const Communicator& group,
                absl::FunctionRef<ByteRange(int)> addend, ByteRange out,
                Stage& stage);

// That `out` has a place for each rank's piece, as far as this rank can tell.
absl::Status CheckGathered(const Communicator& group,
                           const ConstTensorView& piece,
                           const TensorViews& out);

// Has out(i)[r] get rank r's pieces[i]. A large piece goes to one rank of each
// other host, which passes it on in a second stage.
void AddAllGathers(const Communicator& group,
                   absl::Span<const ConstTensorView> pieces,
                   absl::FunctionRef<absl::Span<const TensorView>(size_t)> out,
                   Exchange& exchange);

// The second hop of a relay: `receiver` swaps its part of `tensor` with the
// rest of its clique. Receiver i is group rank (first + i) % size.
inline void ShareParts(Stage& stage, const Relay& relay,
                       const StridedArray& tensor, int receiver, int first,
                       int size) {
  const Relay::Range clique = relay.CliqueOf(receiver);
  for (int i = static_cast<int>(clique.begin); i < clique.end; ++i) {
    if (i == receiver) continue;
    stage.Send((first + i) % size, ByteRange(tensor, relay.PartOf(receiver)));
    stage.Receive((first + i) % size, ByteRange(tensor, relay.PartOf(i)));
  }
}

}  // namespace shardkit::internal

#endif  // SHARDKIT_COLLECTIVES_OPS_SHARED_STEPS_H_
