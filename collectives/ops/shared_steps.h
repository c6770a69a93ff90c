#ifndef SHARDKIT_COLLECTIVES_OPS_SHARED_STEPS_H_
#define SHARDKIT_COLLECTIVES_OPS_SHARED_STEPS_H_

// What several families of collectives need.

#include <cstddef>
#include <vector>

#include "absl/strings/str_cat.h"
#include "shardkit/base/relay.h"
#include "shardkit/collectives/call/signature.h"
#include "shardkit/collectives/exchange/exchange.h"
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
