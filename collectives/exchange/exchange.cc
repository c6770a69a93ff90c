#include "shardkit/collectives/exchange/exchange.h"

#include <utility>

#include "shardkit/collectives/exchange/buffer_checks.h"

namespace shardkit::internal {

void Stage::Send(int peer, Piece from) {
  Contribute(peer, /*team_leader=*/0, /*position=*/0, std::move(from));
}

void Stage::Receive(int peer, Piece to) {
  Reduce({peer}, std::nullopt, std::move(to));
}

void Stage::Copy(const ConstTensorView& from, const TensorView& to) {
  if (from.num_elements() == 0) return;
  for (const Device device : {from.device(), to.device()}) {
    if (device.is_cuda()) devices_.insert(device.index());
  }
  if (SameView(from, to)) return;
  const bool on_device = from.device().is_cuda() || to.device().is_cuda();
  (on_device ? device_copies_ : copies_).push_back({from, to});
}

void Stage::Append(Stream& stream, Piece piece) {
  if (piece.bytes.on_device()) devices_.insert(piece.bytes.device());
  stream.Append(std::move(piece));
}

void Stage::Contribute(int peer, int team_leader, int position, Piece from) {
  if (from.range.size() == 0) return;
  Outgoing& outgoing = outgoing_[peer];
  outgoing.team = team_leader;
  outgoing.position = position;
  Append(outgoing.stream, std::move(from));
}

void Stage::Reduce(absl::Span<const int> team, std::optional<Piece> own,
                   Piece to) {
  if (to.range.size() == 0) return;
  Incoming& incoming = incoming_[team.front()];
  if (incoming.team.empty()) incoming.team.assign(team.begin(), team.end());
  if (own) Append(incoming.own, *std::move(own));
  Append(incoming.stream, std::move(to));
}

}  // namespace shardkit::internal
