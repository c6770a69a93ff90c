#include "shardkit/shard/plan/move_planner.h"

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "shardkit/shard/plan/holders_by_host.h"
#include "shardkit/shard/plan/receivers.h"
#include "shardkit/shard/spec/box_index.h"
#include "shardkit/tensor/tensor.h"

namespace shardkit::internal {
namespace {

// Finds the tiles that overlap a box. Builds an index if it is asked often.
class TileFinder {
 public:
  explicit TileFinder(const Tiling& tiling) : tiles_(tiling.tiles) {}

  template <typename Visit>
  void ForEachOverlap(const Box& box, Visit visit) {
    constexpr int kWorthIndexing = 8;
    if (++searches_ == kWorthIndexing) {
      std::vector<const Box*> boxes;
      boxes.reserve(tiles_.size());
      for (const Tile& tile : tiles_) boxes.push_back(&tile.box);
      index_.emplace(std::move(boxes));
    }
    if (index_) return index_->ForEachOverlap(box, visit);
    for (int tile = 0; tile < static_cast<int>(tiles_.size()); ++tile) {
      if (Overlaps(box, tiles_[tile].box)) visit(tile);
    }
  }

 private:
  const std::vector<Tile>& tiles_;
  int searches_ = 0;
  std::optional<BoxIndex> index_;
};

// As Tiling::PositionOf. Most tiles have so few holders that a scan is faster.
int PositionIn(const Tiling& tiling, GlobalRank rank, int tile) {
  constexpr size_t kWorthSearching = 16;
  const absl::Span<const Holder> holders = tiling.HoldersOf(tiling.tiles[tile]);
  if (holders.size() >= kWorthSearching) return tiling.PositionOf(rank, tile);
  for (size_t i = 0; i < holders.size(); ++i) {
    if (holders[i].rank == rank) return static_cast<int>(i);
  }
  return -1;
}

// Returns n if every nth holder of a target tile gets the tensor's value. It is
// 1 unless the target is Partial: in a sum, say, one member of each team gets
// the value and the others get zero.
int ValuePeriod(const Tiling& to) {
  switch (to.op) {
    case ReduceOp::kSum:
    case ReduceOp::kAvg:
      return static_cast<int>(to.addends / to.divisor);
    case ReduceOp::kProduct:
    case ReduceOp::kBitXor:
      return to.addends;
    default:
      return 1;
  }
}

// How many ranks hold any of the source.
int CountSenders(const Tiling& from) {
  int count = 0;
  std::optional<GlobalRank> last;
  for (const LocalTensor& local : from.locals) {
    if (local.shape.num_elements() == 0 || last == local.rank) continue;
    last = local.rank;
    ++count;
  }
  return count;
}

// Adds one move to a rank's schedule.
//
// The move is cut into pieces, each the overlap of one source tile and one
// target tile, and each piece is planned by itself. Who sends it to whom
// depends only on the layouts, so a sender and a receiver reach the same answer
// on their own.
class MovePlanner {
 public:
  MovePlanner(const TiledMove& move, GlobalRank rank, Schedule& schedule,
              Schedule::ReduceStage* stage)
      : move_(move),
        from_(move.from),
        to_(move.to),
        rank_(rank),
        period_(ValuePeriod(to_)),
        senders_(CountSenders(from_)),
        schedule_(schedule),
        stage_(stage),
        sources_by_host_(from_, move.hosts),
        targets_by_host_(to_, move.hosts) {}

  void Plan() {
    // The pieces that this rank has or needs, each as the numbers of its source
    // and target tiles. All ranks sort them, so that both ends of a transfer
    // list it in the same order.
    const Pairs outgoing = OverlapsOfOwnTiles(kInSource);
    const Pairs incoming = OverlapsOfOwnTiles(kInResult);
    Pairs pieces;
    pieces.reserve(outgoing.size() + incoming.size());
    std::set_union(outgoing.begin(), outgoing.end(), incoming.begin(),
                   incoming.end(), std::back_inserter(pieces));
    if (stage_ == nullptr && schedule_.sends.empty() &&
        schedule_.receives.empty()) {
      schedule_.sends.reserve(outgoing.size());
      schedule_.receives.reserve(incoming.size());
    }
    for (const auto& [source, target] : pieces) PlanPair(source, target);
  }

 private:
  using Pairs = absl::InlinedVector<std::pair<int, int>, 16>;

  struct Piece {
    int source;
    int target;
    int move;  // As in Schedule::Region.
    Box box;   // Unused under a mapping.
    int64_t bytes;
    // This rank's position among the holders of each tile, or -1.
    int own_source;
    int own_target;
  };

  // Under a mapping, some of the pairs may turn out to share nothing.
  Pairs OverlapsOfOwnTiles(PieceSide side) const {
    const bool sending = side == kInSource;
    const Tiling& own = sending ? from_ : to_;
    TileFinder others(sending ? to_ : from_);
    Pairs pairs;
    for (const Holding& holding : own.HoldingsOf(rank_)) {
      const auto add = [&](int other) {
        pairs.push_back(sending ? std::pair(holding.tile, other)
                                : std::pair(other, holding.tile));
      };
      const Box& box = own.tiles[holding.tile].box;
      if (move_.piece == nullptr) {
        others.ForEachOverlap(box, add);
        continue;
      }
      for (const MappedPiece& part : ClipPieces({move_.piece, 1}, side, box)) {
        others.ForEachOverlap(part.Bounds(sending ? kInResult : kInSource),
                              add);
      }
    }
    if (!std::is_sorted(pairs.begin(), pairs.end())) {
      std::sort(pairs.begin(), pairs.end());
    }
    pairs.erase(std::unique(pairs.begin(), pairs.end()), pairs.end());
    return pairs;
  }

  void PlanPair(int source, int target) {
    const Box& source_box = from_.tiles[source].box;
    const Box& target_box = to_.tiles[target].box;
    const int bits = BitWidth(move_.wire);
    Piece piece{source,
                target,
                move_.index,
                {},
                0,
                PositionIn(from_, rank_, source),
                PositionIn(to_, rank_, target)};
    if (move_.piece == nullptr) {
      piece.box = Intersect(source_box, target_box);
      piece.bytes = ElementsToBytes(piece.box.num_elements(), bits);
      return PlanPiece(piece);
    }
    for (MappedPiece& part :
         ClipPieces(ClipPieces({move_.piece, 1}, kInSource, source_box),
                    kInResult, target_box)) {
      piece.move = static_cast<int>(schedule_.parts.size());
      piece.bytes = ElementsToBytes(part.num_elements(), bits);
      schedule_.parts.push_back({move_.tensor, move_.wire, std::move(part)});
      PlanPiece(piece);
    }
  }

  // Whether the piece is to cross once to each host, rather than to each rank.
  // Then its sources send it to all the hosts themselves, so that is not done
  // where a few would have to serve very many.
  bool GoesByHost(const Piece& piece) {
    constexpr int64_t kFewHosts = 8;
    const int holders = to_.tiles[piece.target].num_holders;
    if (move_.hosts.empty() || stage_ != nullptr || period_ > 1 || holders < 2)
      return false;
    const HoldersByHost::Groups& targets = targets_by_host_.Of(piece.target);
    const auto hosts = static_cast<int64_t>(targets.size());
    const bool all_on_one =
        hosts == 1 &&
        sources_by_host_.Of(piece.source).count(targets.begin()->first) > 0;
    return !all_on_one && hosts < holders &&
           hosts <= std::max(kFewHosts, senders_ * holders / hosts);
  }

  void PlanByHost(const Piece& piece) {
    const HoldersByHost::Groups& targets = targets_by_host_.Of(piece.target);
    const int own_host = move_.hosts[rank_.value()];
    if (piece.own_source < 0)
      return PlanForHost(piece, own_host, targets.at(own_host));
    for (const auto& [host, positions] : targets)
      PlanForHost(piece, host, positions);
  }

  // `positions` are those of the target tile's holders on that host. If a
  // source is there too, it serves each of them. If not, they each get a part
  // and swap.
  void PlanForHost(const Piece& piece, int host,
                   const std::vector<int>& positions) {
    const auto sources = from_.HoldersOf(from_.tiles[piece.source]);
    const auto targets = to_.HoldersOf(to_.tiles[piece.target]);
    const HoldersByHost::Groups& places = sources_by_host_.Of(piece.source);
    const auto near = places.find(host);
    const size_t turn =
        move_.index + move_.tensor[kInResult] + piece.target + host;
    const Relay::Range all{0, piece.bytes};
    const int count = static_cast<int>(positions.size());
    const Relay relay = Relay::ForHost(piece.bytes, count);
    const int self = static_cast<int>(
        std::find(positions.begin(), positions.end(), piece.own_target) -
        positions.begin());
    for (int i = 0; i < count; ++i) {
      const GlobalRank peer = targets[positions[i]].rank;
      if (near == places.end()) {
        AddTransfer(piece, sources[turn % sources.size()].rank, peer,
                    relay.PartOf(i));
        if (self < count && i != self)
          SwapParts(piece, peer, relay.PartOf(self), relay.PartOf(i));
      } else if (PositionIn(from_, peer, piece.source) < 0) {
        const int source = near->second[(turn + i) % near->second.size()];
        AddTransfer(piece, sources[source].rank, peer, all);
      } else if (peer == rank_) {
        schedule_.copies.push_back(
            {SourceRegion(piece, all), TargetRegion(piece, all)});
      }
    }
  }

  void AddTransfer(const Piece& piece, GlobalRank from, GlobalRank to,
                   Relay::Range part) {
    if (part.size() == 0) return;
    if (from == rank_)
      schedule_.sends.push_back({to, SourceRegion(piece, part)});
    if (to == rank_)
      schedule_.receives.push_back({from, TargetRegion(piece, part)});
  }

  void SwapParts(const Piece& piece, GlobalRank peer, Relay::Range ours,
                 Relay::Range theirs) {
    if (ours.size() > 0)
      schedule_.relayed_sends.push_back({peer, TargetRegion(piece, ours)});
    if (theirs.size() > 0) {
      schedule_.relayed_receives.push_back({peer, TargetRegion(piece, theirs)});
    }
  }

  void PlanPiece(const Piece& piece) {
    if (GoesByHost(piece)) return PlanByHost(piece);
    const Relay::Range all{0, piece.bytes};

    std::vector<int> supplied = HoldersOfBoth(piece);
    // If only one member of a team gets the value, choose one that already
    // holds it, which saves a transfer.
    const int phase = supplied.empty() ? 0 : supplied.front() % period_;
    // A rank that has only an addend still needs the value.
    if (stage_ != nullptr) supplied.clear();
    const Receivers receivers(to_.tiles[piece.target].num_holders, period_,
                              phase, supplied);
    const Relay relay =
        stage_ != nullptr
            ? Relay::ForReduction(piece.bytes, receivers.size())
            : Relay::ForCopy(piece.bytes, receivers.size(), senders_);

    if (piece.own_source >= 0) PlanSends(piece, receivers, relay);
    if (piece.own_target < 0) return;
    if (!receivers.WantsValue(piece.own_target)) {
      schedule_.identities.push_back(TargetRegion(piece, all));
    } else if (stage_ == nullptr && piece.own_source >= 0) {
      schedule_.copies.push_back(
          {SourceRegion(piece, all), TargetRegion(piece, all)});
    } else {
      PlanReceives(piece, receivers, relay);
    }
  }

  // Finds the ranks that both have the piece and need it, and returns their
  // positions among the target tile's holders, in ascending order.
  std::vector<int> HoldersOfBoth(const Piece& piece) const {
    const auto sources = from_.HoldersOf(from_.tiles[piece.source]);
    const auto targets = to_.HoldersOf(to_.tiles[piece.target]);
    std::vector<int> positions;
    if (sources.size() < targets.size()) {
      for (const Holder& holder : sources) {
        const int position = PositionIn(to_, holder.rank, piece.target);
        if (position >= 0) positions.push_back(position);
      }
      std::sort(positions.begin(), positions.end());
    } else {
      for (int i = 0; i < static_cast<int>(targets.size()); ++i) {
        if (PositionIn(from_, targets[i].rank, piece.source) >= 0) {
          positions.push_back(i);
        }
      }
    }
    return positions;
  }

  GlobalRank Receiver(const Piece& piece, const Receivers& receivers,
                      int index) const {
    return to_.HoldersOf(to_.tiles[piece.target])[receivers.PositionOf(index)]
        .rank;
  }

  // Chooses who sends the piece to receiver number `index`: one holder, or one
  // team if the source is Partial. A receiver that is in a team uses that one.
  // Otherwise the copies take turns, which spreads the load.
  absl::Span<const Holder> TeamFor(const Piece& piece,
                                   const Receivers& receivers,
                                   const Relay& relay, int index) const {
    const auto holders = from_.HoldersOf(from_.tiles[piece.source]);
    const int64_t teams = static_cast<int64_t>(holders.size()) / from_.addends;
    if (teams == 1) return holders;
    const int own =
        PositionIn(from_, Receiver(piece, receivers, index), piece.source);
    const int64_t turn = move_.index + int64_t{move_.tensor[kInResult]} +
                         int64_t{piece.target} * receivers.size() +
                         relay.OrdinalOf(index);
    const int64_t team = own >= 0 ? own / from_.addends : turn % teams;
    return holders.subspan(team * from_.addends, from_.addends);
  }

  // Adds what this rank sends from its source tile.
  void PlanSends(const Piece& piece, const Receivers& receivers,
                 const Relay& relay) {
    const int position = piece.own_source % from_.addends;
    for (int i = 0; i < receivers.size(); ++i) {
      const Relay::Range part = relay.PartOf(i);
      if (part.size() == 0) continue;
      const GlobalRank peer = Receiver(piece, receivers, i);
      const auto team = TeamFor(piece, receivers, relay, i);
      if (peer == rank_ || team[position].rank != rank_) continue;
      Schedule::Transfer transfer{peer, SourceRegion(piece, part)};
      if (stage_ == nullptr) {
        schedule_.sends.push_back(std::move(transfer));
      } else {
        stage_->contributions.push_back(
            {std::move(transfer), team.front().rank, position});
      }
    }
  }

  // Adds how the piece reaches this rank's target tile. When many ranks need
  // it, each gets one part from the source and they exchange the parts; see
  // Relay.
  void PlanReceives(const Piece& piece, const Receivers& receivers,
                    const Relay& relay) {
    const int self = receivers.IndexOf(piece.own_target);
    const Relay::Range part = relay.PartOf(self);
    if (part.size() > 0) {
      ReceivePart(piece, TeamFor(piece, receivers, relay, self), part);
    }
    const Relay::Range clique = relay.CliqueOf(self);
    for (int i = static_cast<int>(clique.begin); i < clique.end; ++i) {
      if (i == self) continue;
      SwapParts(piece, Receiver(piece, receivers, i), part, relay.PartOf(i));
    }
  }

  void ReceivePart(const Piece& piece, absl::Span<const Holder> team,
                   Relay::Range part) {
    if (stage_ == nullptr) {
      schedule_.receives.push_back(
          {team.front().rank, TargetRegion(piece, part)});
      return;
    }
    Schedule::Reduction reduction{{}, std::nullopt, TargetRegion(piece, part)};
    reduction.team.reserve(team.size());
    for (const Holder& holder : team) reduction.team.push_back(holder.rank);
    if (piece.own_source >= 0) reduction.own = SourceRegion(piece, part);
    stage_->reductions.push_back(std::move(reduction));
  }

  Schedule::Region SourceRegion(const Piece& piece, Relay::Range bytes) const {
    return Locate(piece, from_, piece.source, piece.own_source, bytes);
  }

  Schedule::Region TargetRegion(const Piece& piece, Relay::Range bytes) const {
    return Locate(piece, to_, piece.target, piece.own_target, bytes);
  }

  // Where the piece lies in the local tensor of holder number `position` of
  // tile number `index`.
  Schedule::Region Locate(const Piece& piece, const Tiling& tiling, int index,
                          int position, Relay::Range bytes) const {
    const Tile& tile = tiling.tiles[index];
    const Holder& holder = tiling.HoldersOf(tile)[position];
    if (move_.piece != nullptr) {
      return {
          piece.move, holder.local, {OffsetsOfLocal(tile, holder), {}}, bytes};
    }
    Schedule::Region region{piece.move, holder.local, piece.box, bytes};
    for (int d = 0; d < piece.box.ndim(); ++d) {
      region.box.offsets[d] += holder.local_offsets[d] - tile.box.offsets[d];
    }
    return region;
  }

  const TiledMove& move_;
  const Tiling& from_;
  const Tiling& to_;
  const GlobalRank rank_;
  const int period_;
  const int senders_;
  Schedule& schedule_;
  Schedule::ReduceStage* const stage_;
  HoldersByHost sources_by_host_;
  HoldersByHost targets_by_host_;
};

}  // namespace

void PlanTiledMove(const TiledMove& move, GlobalRank rank, Schedule& schedule,
                   Schedule::ReduceStage* stage) {
  MovePlanner(move, rank, schedule, stage).Plan();
}

Dims OffsetsOfLocal(const Tile& tile, const Holder& holder) {
  Dims offsets = tile.box.offsets;
  for (size_t d = 0; d < offsets.size(); ++d)
    offsets[d] -= holder.local_offsets[d];
  return offsets;
}

}  // namespace shardkit::internal
