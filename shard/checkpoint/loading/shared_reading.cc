#include "shardkit/shard/checkpoint/loading/shared_reading.h"

#include <algorithm>
#include <utility>

#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/shard/checkpoint/read/slabs.h"
#include "shardkit/shard/internal/agree.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/spec/tiling.h"

namespace shardkit::internal {
namespace {

// What a rank reads in one round, and passes on while it is in the cache.
constexpr int64_t kSharedRoundBytes = 512 << 10;

// Only what the ranks of `host` hold, each as a value and not as an addend.
Layout LayoutOnHost(const Layout& layout, const Communicator& host) {
  const Tiling& whole = layout.tiling();
  const auto is_here = [&](GlobalRank rank) {
    return std::find(host.ranks().begin(), host.ranks().end(), rank) !=
           host.ranks().end();
  };
  Tiling tiling;
  tiling.shape = whole.shape;
  tiling.knows_device_indices = whole.knows_device_indices;
  for (const Tile& tile : whole.tiles) {
    Tile kept = {tile.box, static_cast<int>(tiling.holders.size()), 0};
    for (const Holder& holder : whole.HoldersOf(tile)) {
      if (!is_here(holder.rank)) continue;
      tiling.holders.push_back(holder);
      ++kept.num_holders;
    }
    if (kept.num_holders > 0) tiling.tiles.push_back(std::move(kept));
  }
  for (const LocalTensor& local : whole.locals) {
    if (is_here(local.rank)) tiling.locals.push_back(local);
  }
  return Layout(std::move(tiling));
}

}  // namespace

SharedReading::SharedReading(const ProcessGroup& group,
                             absl::string_view operation,
                             const CheckpointView& view,
                             std::vector<Target> targets)
    : group_(group),
      operation_(operation),
      view_(view),
      targets_(std::move(targets)),
      reader_(*view.catalog),
      hosts_(group.size()) {}

bool SharedReading::is_possible() const {
  const auto& stored = view_.catalog->tensors;
  return group_.size() > 1 &&
         std::any_of(stored.begin(), stored.end(), [](const auto& tensor) {
           return Demand::MayBeShared(tensor.second);
         });
}

absl::Status SharedReading::Plan() {
  Communicator& group = group_.communicator();
  int first = 0;
  while (first < group.rank() && !group.SharesMemoryWith(first)) ++first;
  hosts_[group.rank()] = first;
  // A view of one dimension needs no memory, so this cannot fail on one rank.
  SHARDKIT_ASSIGN_OR_RETURN(const TensorView hosts, TensorView::Of(hosts_));
  SHARDKIT_RETURN_IF_ERROR(group_.AllReduce(hosts));

  SHARDKIT_RETURN_IF_ERROR(
      DoAndAgree(group_, operation_, [&] { return JoinHost(); }));
  group.NextOccasion();
  return absl::OkStatus();
}

absl::Status SharedReading::JoinHost() {
  Communicator& group = group_.communicator();
  std::vector<int> members;
  for (int rank = 0; rank < group.size(); ++rank) {
    if (hosts_[rank] == hosts_[group.rank()])
      members.push_back(group.members()[rank]);
  }
  if (members.size() == 1) return absl::OkStatus();
  const std::vector<GlobalRank> ranks(members.begin(), members.end());
  ChooseSources(ranks);
  if (demands_.empty()) return absl::OkStatus();

  host_ = members == group.members()
              ? group.shared_from_this()
              : group.Subgroup(std::move(members), group.UpcomingOccasion());
  for (Target& target : targets_)
    target.layout = LayoutOnHost(target.layout, *host_);
  const int64_t round_bytes =
      std::max(kSharedRoundBytes, 4 * view_.catalog->block_bytes / 64 * 64);
  rounds_.emplace(demands_, host_->ranks(), round_bytes);
  SHARDKIT_ASSIGN_OR_RETURN(slabs_, Tensor::Empty(DType::kU8, {round_bytes}));
  return absl::OkStatus();
}

// Without a mapping, a tensor is its own source and has its target's number.
const std::string& SharedReading::NameOf(int source) const {
  return view_.base != nullptr ? view_.lowered.sources[source].name
                               : *targets_[source].name;
}

absl::Span<const MappedPiece> SharedReading::PiecesOf(size_t target) {
  const std::string& name = *targets_[target].name;
  if (view_.base != nullptr) return view_.lowered.results.at(name).pieces;
  const StoredTensor& stored = view_.catalog->tensors.at(name);
  if (!Demand::MayBeShared(stored)) return {};
  const int source = static_cast<int>(target);
  return {&wholes_.emplace_back(MappedPiece::Whole(source, stored.shape)), 1};
}

void SharedReading::ChooseSources(const std::vector<GlobalRank>& ranks) {
  const Catalog& catalog = *view_.catalog;
  std::vector<MappedPiece> parts;
  for (size_t target = 0; target < targets_.size(); ++target) {
    const Tiling& tiling = targets_[target].layout.tiling();
    pieces_.push_back(PiecesOf(target));
    for (const MappedPiece& piece : pieces_.back()) {
      const StoredTensor& stored = catalog.tensors.at(NameOf(piece.source));
      if (!Demand::MayBeShared(stored)) continue;
      for (size_t rank = 0; rank < ranks.size(); ++rank) {
        parts.clear();
        for (const Holding& held : tiling.HoldingsOf(ranks[rank]))
          ClipPiece(piece, kInResult, tiling.tiles[held.tile].box, parts);
        for (const MappedPiece& part : parts) {
          demands_
              .try_emplace(piece.source, stored, catalog.block_bytes,
                           ranks.size())
              .first->second.Add(rank, part.Bounds(kInSource));
          users_.emplace(piece.source, target);
        }
      }
    }
  }
  for (auto demand = demands_.begin(); demand != demands_.end();) {
    if (demand->second.IsWorthSharing()) {
      shared_names_.insert(NameOf(demand++->first));
    } else {
      demand = demands_.erase(demand);
    }
  }
}

// One round's moves, and this rank's memory for them.
struct SharedReading::Round {
  MappedMoves moves;
  std::vector<ConstTensorView> from;
  std::vector<TensorView> to;
};

absl::Status SharedReading::ReadRound(Round& round) {
  std::set<size_t> targets;
  std::byte* unused = slabs_.data();
  for (const auto& [source, windows] : rounds_->Next()) {
    const StoredTensor& stored = demands_.at(source).tensor();
    round.moves.sources.push_back({source, NameOf(source), stored.dtype,
                                   LayoutOfWindows(stored.shape, windows)});
    for (auto user = users_.lower_bound({source, 0});
         user != users_.end() && user->first == source; ++user) {
      targets.insert(user->second);
    }
    for (const Window& window : windows) {
      if (window.rank != group_.global_rank()) continue;
      SHARDKIT_ASSIGN_OR_RETURN(
          const TensorView slab,
          TensorView::Create(unused, stored.dtype, window.box.sizes));
      SHARDKIT_RETURN_IF_ERROR(
          reader_.ReadSlab(NameOf(source), window.box, slab));
      round.from.emplace_back(slab);
      unused += RoomFor(window.box, stored.dtype);
    }
  }
  for (const size_t index : targets) {
    const Target& target = targets_[index];
    round.moves.targets.push_back({*target.name,
                                   view_.types.at(*target.name).dtype,
                                   target.layout,
                                   pieces_[index],
                                   {}});
    round.to.insert(round.to.end(), target.locals.begin(), target.locals.end());
  }
  return absl::OkStatus();
}

absl::Status SharedReading::Run(absl::Status status) {
  for (int64_t number = 0; rounds_ && !rounds_->done(); ++number) {
    Round round;
    if (status.ok()) status = CatchExceptions([&] { return ReadRound(round); });
    const auto bind = [&](Exchange& exchange) {
      if (!status.ok()) return absl::CancelledError();
      return BindMappedMoves(*host_, round.moves, round.from, round.to,
                             exchange);
    };
    const absl::Status passed =
        host_->Run(operation_, bind, [&](Signature& signature) {
          signature.Add("the round of reading", number);
        });
    if (passed.ok()) continue;
    if (!absl::IsCancelled(passed)) status.Update(passed);
    break;
  }
  return status;
}

}  // namespace shardkit::internal
