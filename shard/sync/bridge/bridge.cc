#include "shardkit/shard/sync/bridge/bridge.h"

#include <utility>

#include "absl/functional/function_ref.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/interruption.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/bootstrap/form_group.h"
#include "shardkit/collectives/call/prepare.h"
#include "shardkit/collectives/call/worker_device.h"
#include "shardkit/shard/internal/agree.h"
#include "shardkit/shard/internal/binding.h"
#include "shardkit/shard/internal/share_metadata.h"

namespace shardkit::internal {
namespace {

constexpr char kJoining[] = "Subscribe";

struct Buffers {
  std::vector<ConstTensorView> sources;
  std::vector<TensorView> targets;
};

class UpdateOperation : public Operation {
 public:
  UpdateOperation(const Communicator& group, const MappedMoves& moves,
                  const Buffers& buffers)
      : Operation("Update"), group_(group), moves_(moves), buffers_(buffers) {}

  absl::Status Build(Exchange& exchange) override {
    return BindMappedMoves(group_, moves_, buffers_.sources, buffers_.targets,
                           exchange);
  }
  // Every rank has read the moves from the same manifests and the same offer.
  void Describe(Signature&) const override {}

 private:
  const Communicator& group_;
  const MappedMoves& moves_;
  const Buffers& buffers_;
};

}  // namespace

Bridge::~Bridge() {
  if (!work_.IsDone()) Cancel("it has left");
  thread_->Close();
}

void Bridge::Begin(std::function<absl::Status()> task) {
  Task::Body body = [this, task = std::move(task)] {
    const auto cancelled = [&] { return cancelled_.load(); };
    const InterruptionScope scope(cancelled);
    SHARDKIT_RETURN_IF_ERROR(ChooseDeviceOnWorker(side_.devices));
    return task();
  };
  absl::StatusOr<std::shared_ptr<Task>> queued = thread_->Push(body);
  work_ = queued.ok() ? Work(*std::move(queued)) : Work(queued.status());
}

void Bridge::Cancel(absl::string_view reason) {
  const std::lock_guard lock(mutex_);
  if (group_) group_->Abort(reason);
  cancelled_ = true;
}

absl::Status Bridge::status() const {
  const std::lock_guard lock(mutex_);
  return group_ ? group_->status() : absl::OkStatus();
}

std::optional<absl::Status> Bridge::reach() const {
  const std::lock_guard lock(mutex_);
  return reach_;
}

absl::Status Bridge::JoinAsTrainer(const Invitation& invitation) {
  is_trainer_ = true;
  SHARDKIT_ASSIGN_OR_RETURN(const auto visit,
                            LobbyVisit::Begin(side_.endpoint, invitation.id));
  SHARDKIT_RETURN_IF_ERROR(Form(*visit, invitation));
  return ShareManifests(invitation.trainer_ranks, {});
}

absl::Status Bridge::JoinAsEngine(const std::string& id,
                                  const Mapping& mapping) {
  absl::StatusOr<std::unique_ptr<LobbyVisit>> reached;
  do {
    reached = LobbyVisit::Begin(side_.endpoint, id);
    const std::lock_guard lock(mutex_);
    reach_ = reached.status();
  } while (absl::IsDeadlineExceeded(reached.status()));
  SHARDKIT_ASSIGN_OR_RETURN(const auto visit, std::move(reached));
  const absl::StatusOr<Invitation> invitation =
      visit->Apply(side_.group.size(), side_.leads());
  if (!invitation.ok()) {
    visit->Withdraw();
    return invitation.status();
  }
  SHARDKIT_RETURN_IF_ERROR(Form(*visit, *invitation));
  return ShareManifests(invitation->trainer_ranks, mapping);
}

absl::Status Bridge::Form(LobbyVisit& visit, const Invitation& invitation) {
  Settings settings{side_.group.communicator().options(), absl::OkStatus(),
                    /*is_one_job=*/false};
  settings.options.name = "sync/" + invitation.id;
  settings.options.chunk_bytes = invitation.chunk_bytes;
  // An engine waits for as long as the trainer computes, and the trainer has a
  // deadline of its own.
  settings.options.arrival_timeout = absl::InfiniteDuration();
  settings.options.notice_after = absl::InfiniteDuration();
  // Every rank is ready, so a long wait means that one has just died.
  const int size = invitation.trainer_ranks + invitation.engine_ranks;
  settings.options.setup_timeout =
      absl::Seconds(5) + size * absl::Milliseconds(20);
  const int first_rank = is_trainer_ ? 0 : invitation.trainer_ranks;
  absl::StatusOr<ProcessGroup> formed =
      FormGroup(visit, first_rank + side_.group.rank().value(), size, settings);
  if (!formed.ok()) {
    // All ranks hear of a bad setting, and should get to read what it is.
    if (absl::IsInvalidArgument(formed.status())) return formed.status();
    visit.Withdraw();
    return absl::UnavailableError(formed.status().message());
  }
  const std::lock_guard lock(mutex_);
  group_ = *std::move(formed);
  return InterruptionScope::Check();
}

absl::Status Bridge::ShareManifests(int trainer_ranks, const Mapping& mapping) {
  const Communicator& own_group = side_.group.communicator();
  // Returns what the first rank of one side makes. That side's other ranks make
  // it too, to compare.
  const auto share = [&](bool from_trainer, Manifest& shared,
                         absl::FunctionRef<absl::StatusOr<Manifest>()> make) {
    const bool speaks = from_trainer == is_trainer_;
    const auto own = CatchExceptions([&]() -> absl::StatusOr<std::string> {
      if (!speaks) return std::string();
      SHARDKIT_ASSIGN_OR_RETURN(const Manifest manifest, make());
      return EncodeManifest(manifest, own_group);
    });
    const absl::StatusOr<std::string> nothing = std::string();
    SHARDKIT_ASSIGN_OR_RETURN(
        const std::vector<std::string> texts,
        ShareMetadata(*group_, kJoining,
                      side_.leads() || !own.ok() ? own : nothing,
                      [](Signature&) {}));
    return DoAndAgree(*group_, kJoining, [&] {
      const int first_rank = from_trainer ? 0 : trainer_ranks;
      if (speaks && *own != texts[first_rank]) {
        return Invalid("its mapping or its layouts differ from those of rank ",
                       first_rank);
      }
      const int ranks =
          from_trainer ? trainer_ranks : group_->size() - trainer_ranks;
      SHARDKIT_ASSIGN_OR_RETURN(
          shared,
          DecodeManifest(texts[first_rank], first_rank, ranks, sources_));
      changed_.assign(sources_.size(), 1);
      return absl::OkStatus();
    });
  };
  SHARDKIT_RETURN_IF_ERROR(
      share(/*from_trainer=*/true, sources_, [&] { return side_.manifest; }));
  return share(/*from_trainer=*/false, targets_, [&] {
    return ResolveTargets(mapping, sources_, side_.manifest);
  });
}

absl::Status Bridge::Offer(int64_t version,
                           const std::vector<uint8_t>& changed) {
  version_ = version;
  if (prepared_for_) changed_ = changed;  // The first version is sent whole.
  return AwaitOffer();
}

absl::Status Bridge::AwaitOffer() {
  const auto count = static_cast<int64_t>(changed_.size());
  SHARDKIT_RETURN_IF_ERROR(group_->Broadcast(
      *TensorView::Create(&version_, DType::kI64, {1}), GroupRank(0)));
  return group_->Broadcast(
      *TensorView::Create(changed_.data(), DType::kU8, {count}), GroupRank(0));
}

PreparedCall Bridge::PrepareUpdate() const {
  MappedMoves moves;
  Buffers buffers;
  const auto append = [&](auto& views, int index) {
    views.insert(views.end(), side_.locals[index].begin(),
                 side_.locals[index].end());
  };
  for (int i = 0; i < static_cast<int>(sources_.size()); ++i) {
    const ListedTensor& source = sources_[i];
    if (source.first_name != i || changed_[i] == 0) continue;
    moves.sources.push_back({i, source.name, source.dtype, source.layout});
    if (is_trainer_) append(buffers.sources, i);
  }
  for (int i = 0; i < static_cast<int>(targets_.size()); ++i) {
    const ListedTensor& target = targets_[i];
    if (target.first_name != i) continue;
    moves.targets.push_back({target.name, target.dtype, target.layout,
                             target.pieces, target.padding});
    if (!is_trainer_) append(buffers.targets, i);
  }
  return PrepareCall(group_->communicator(), kMake<UpdateOperation>, moves,
                     buffers);
}

// Ranks may differ on whether a group's last call succeeded, so barriers tell
// how far they all came. They go in twos. At the start, only the second shows
// that the trainer has outlived its wait. At the end, it keeps a side that
// leaves at once from failing the first on the other side.
absl::Status Bridge::Transfer(Progress& progress) {
  const CallLabel none("");  // The other job cannot know the caller's.
  if (prepared_for_ != changed_ || prepared_memory_ != side_.replacements) {
    update_ = {};
    update_ = PrepareUpdate();
    prepared_for_ = changed_;
    prepared_memory_ = side_.replacements;
  }
  SHARDKIT_RETURN_IF_ERROR(group_->Barrier());
  SHARDKIT_RETURN_IF_ERROR(group_->Barrier());
  progress = kBegun;
  const absl::Status moved = update_.Run();
  if (absl::IsInvalidArgument(moved)) progress = kUntouched;
  SHARDKIT_RETURN_IF_ERROR(moved);
  SHARDKIT_RETURN_IF_ERROR(group_->Barrier());
  progress = kWhole;
  return group_->Barrier();
}

}  // namespace shardkit::internal
