#include "shardkit/collectives/exchange/exchange.h"

#include <algorithm>
#include <utility>

#include "shardkit/collectives/exchange/buffer_checks.h"

namespace shardkit::internal {
namespace {

// The entry of `list` for `rank`, which is added if there is none.
template <typename Entry>
Entry& EntryFor(int rank, std::vector<int>& index, ReusableList<Entry>& list) {
  if (index.size() <= static_cast<size_t>(rank)) index.resize(rank + 1, -1);
  if (index[rank] >= 0) return list[index[rank]];
  index[rank] = static_cast<int>(list.size());
  return list.Add();
}

}  // namespace

void Stage::Incoming::Clear() {
  team.clear();
  stream.Clear();
  own.Clear();
  wide.Clear();
}

void Stage::Send(int peer, ByteRange from) {
  Contribute(peer, /*team_leader=*/0, /*position=*/0, std::move(from));
}

void Stage::Receive(int peer, ByteRange to) {
  Reduce({peer}, std::nullopt, std::move(to));
}

void Stage::Copy(const StridedArray& from, const StridedArray& to) {
  if (from.num_elements() == 0) return;
  Keep(from);
  Keep(to);
  if (SameView(from, to)) return;
  const bool on_device = from.device().is_cuda() || to.device().is_cuda();
  (on_device ? device_copies_ : host_copies_).push_back({from, to});
}

void Stage::Keep(const StridedArray& tensor) {
  if (tensor.device().is_cuda() && tensor.num_elements() > 0) {
    NoteDevice(tensor.device().index());
  }
}

void Stage::Contribute(int peer, int team_leader, int position,
                       ByteRange from) {
  if (from.part.size() == 0) return;
  Outgoing& outgoing = EntryFor(peer, outgoing_index_, outgoing_);
  outgoing.peer = peer;
  outgoing.team = team_leader;
  outgoing.position = position;
  Append(outgoing.stream, std::move(from));
}

void Stage::Reduce(absl::Span<const int> team, std::optional<ByteRange> own,
                   ByteRange to) {
  if (to.part.size() == 0) return;
  Incoming& incoming = EntryFor(team.front(), incoming_index_, incoming_);
  if (incoming.team.empty()) incoming.team.assign(team.begin(), team.end());
  if (own) Append(incoming.own, *std::move(own));
  if (reduction_ && reduction_->reducer.widens()) {
    incoming.wide.Append(to);
    to.bytes = to.bytes.As(reduction_->reducer.dtype());
    to.part = {to.part.begin / 2, to.part.end / 2};
  }
  Append(incoming.stream, std::move(to));
}

void Stage::Clear() {
  reduction_.reset();
  outgoing_.Clear();
  incoming_.Clear();
  outgoing_index_.clear();
  incoming_index_.clear();
  host_copies_.clear();
  device_copies_.clear();
  devices_.clear();
}

void Stage::Append(Stream& stream, ByteRange range) {
  if (range.bytes.on_device()) NoteDevice(range.bytes.device());
  stream.Append(std::move(range));
}

void Stage::NoteDevice(int device) {
  if (std::find(devices_.begin(), devices_.end(), device) == devices_.end()) {
    devices_.push_back(device);
  }
}

Exchange::Totals Exchange::TotalsFor(int rank) const {
  Totals totals;
  for (const Stage& stage : stages_) {
    for (const Stage::Outgoing& outgoing : stage.outgoing()) {
      totals.bytes_sent += outgoing.stream.size();
      totals.entries += outgoing.stream.num_ranges();
    }
    for (const Stage::Incoming& incoming : stage.incoming()) {
      for (const int peer : incoming.team) {
        if (peer != rank) totals.bytes_received += incoming.stream.size();
      }
      totals.entries += incoming.stream.num_ranges();
    }
    totals.entries += stage.host_copies().size() + stage.device_copies().size();
    totals.uses_device |= !stage.devices().empty();
  }
  return totals;
}

}  // namespace shardkit::internal
