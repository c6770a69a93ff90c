#include "shardkit/shard/sync/publisher.h"

#include <algorithm>
#include <cstdio>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/interruption.h"
#include "shardkit/base/process_id.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/call/worker_device.h"
#include "shardkit/shard/internal/agree.h"
#include "shardkit/shard/sync/bridge/access.h"
#include "shardkit/shard/sync/bridge/audience.h"
#include "shardkit/tensor/cuda/stream_marks.h"

namespace shardkit {
namespace internal {
namespace {

constexpr char kPublish[] = "Publisher::Publish";

// A version that has been checked on this rank, and may be sent later.
struct Edition {
  int64_t version = 0;
  std::vector<int32_t> changed;
  StreamMarks marks;
};

absl::StatusOr<std::shared_ptr<const Edition>> MakeEdition(
    const Side& side, int64_t version, const PublishOptions& options) {
  auto edition = std::make_shared<Edition>();
  edition->version = version;
  const Manifest& tensors = side.manifest;
  edition->changed.assign(tensors.size(), options.names ? 0 : 1);
  for (const std::string& name :
       options.names.value_or(std::vector<std::string>())) {
    SHARDKIT_ASSIGN_OR_RETURN(const int index, side.Find(name));
    edition->changed[tensors[index].first_name] = 1;
  }
  for (const int device : side.devices)
    SHARDKIT_RETURN_IF_ERROR(edition->marks.Add(device));
  return edition;
}

void PrintWarnings(const Side& side, const PublishReport& report) {
  if (!side.leads()) return;
  for (const std::string& warning : report.warnings)
    absl::FPrintF(stderr, "shardkit: warning: %s\n", warning);
}

}  // namespace
}  // namespace internal

class Publisher::State {
 public:
  using Prepared = absl::StatusOr<std::shared_ptr<const internal::Edition>>;

  State(internal::Side its_side, absl::Duration timeout)
      : side(std::move(its_side)), audience(side, timeout) {}

  Prepared Prepare(int64_t version, const PublishOptions& options) const {
    return internal::CatchExceptions(
        [&] { return internal::MakeEdition(side, version, options); });
  }

  // Waits for the versions that were started. Fails only in a forked child.
  absl::Status Drain(absl::string_view operation) const {
    return side.group.communicator().AwaitStarted(operation);
  }

  absl::Status Send(const Prepared& prepared, PublishReport* given) {
    PublishReport unseen;
    PublishReport& report = given == nullptr ? unseen : (*given = {});
    // The changes of a version that fails must go with the next.
    const bool sends_all = std::exchange(has_failed, true);
    std::vector<int32_t> named;
    std::vector<uint8_t> changed;
    const auto await_streams = [&] {
      SHARDKIT_RETURN_IF_ERROR(internal::ChooseDeviceOnWorker(side.devices));
      SHARDKIT_RETURN_IF_ERROR(prepared.status());
      named = (*prepared)->changed;
      changed.resize(named.size());
      return (*prepared)->marks.Await([&] { return side.group.status(); });
    };
    const auto describe = [&](internal::Signature& signature) {
      signature.Add("the version", (*prepared)->version);
    };
    SHARDKIT_RETURN_IF_ERROR(internal::DoAndAgree(
        side.group, internal::kPublish, await_streams, describe));
    SHARDKIT_RETURN_IF_ERROR(side.Greatest(internal::kPublish, absl::OkStatus(),
                                           absl::MakeSpan(named)));
    for (size_t i = 0; i < named.size(); ++i)
      changed[i] = sends_all || named[i] != 0 ? 1 : 0;
    const internal::Edition& edition = **prepared;
    const auto deliver = [&](internal::Bridge& bridge,
                             internal::Bridge::Progress& progress) {
      return edition.marks.WithIdleStreams([&] {
        SHARDKIT_RETURN_IF_ERROR(bridge.Offer(edition.version, changed));
        return bridge.Transfer(progress);
      });
    };
    SHARDKIT_RETURN_IF_ERROR(
        audience.Serve(internal::kPublish, deliver, report));
    has_failed = false;
    internal::PrintWarnings(side, unseen);
    return absl::OkStatus();
  }

  internal::Side side;
  internal::Audience audience;
  std::string address;
  bool has_failed = false;
};

absl::StatusOr<Publisher> Publisher::Create(const ProcessGroup& group,
                                            const std::string& address,
                                            const DistributedDictView& tensors,
                                            absl::Duration timeout) {
  constexpr char kOperation[] = "Publisher::Create";
  SHARDKIT_ASSIGN_OR_RETURN(
      internal::Side side,
      internal::Side::Create(group, kOperation, address, tensors));
  std::shared_ptr<State> state;
  SHARDKIT_RETURN_IF_ERROR(internal::DoAndAgree(group, kOperation, [&] {
    if (timeout <= absl::ZeroDuration())
      return internal::Invalid("the timeout must be positive");
    state = {new State(std::move(side), timeout),
             internal::DeleteInOwnProcess()};
    return state->audience.Listen(state->side.endpoint);
  }));
  int32_t& port = state->side.endpoint.port;
  SHARDKIT_RETURN_IF_ERROR(
      state->side.Greatest(kOperation, absl::OkStatus(), {&port, 1}));
  SHARDKIT_RETURN_IF_ERROR(internal::DoAndAgree(group, kOperation, [&] {
    state->address = state->side.endpoint.ToString();
    return absl::OkStatus();
  }));
  return Publisher(std::move(state));
}

const std::string& Publisher::address() const { return state_->address; }

absl::StatusOr<int> Publisher::AwaitSubscribers(int count,
                                                absl::Duration patience) const {
  constexpr char kOperation[] = "Publisher::AwaitSubscribers";
  constexpr int kMost = internal::Audience::kMaxEngines;
  const absl::Time deadline = absl::Now() + patience;
  const internal::Side& side = state_->side;
  SHARDKIT_RETURN_IF_ERROR(state_->Drain(kOperation));
  SHARDKIT_RETURN_IF_ERROR(internal::DoAndAgree(
      side.group, kOperation,
      [&] {
        return count >= 0 && count <= kMost
                   ? absl::OkStatus()
                   : internal::Invalid("the count is ", count,
                                       "; expected 0 to ", kMost);
      },
      [&](internal::Signature& signature) {
        signature.Add("the count", count);
      }));
  while (true) {
    PublishReport report;
    const auto check = [](internal::Bridge& bridge,
                          internal::Bridge::Progress&) {
      return bridge.status();
    };
    SHARDKIT_RETURN_IF_ERROR(state_->audience.Serve(kOperation, check, report));
    internal::PrintWarnings(side, report);
    int32_t over =
        absl::Now() >= deadline || internal::InterruptionScope::CallerGivesUp()
            ? 1
            : 0;
    SHARDKIT_RETURN_IF_ERROR(
        side.Greatest(kOperation, absl::OkStatus(), {&over, 1}));
    if (over != 0 || state_->audience.size() >= count)
      return state_->audience.size();
    absl::SleepFor(std::min(deadline - absl::Now(), absl::Milliseconds(20)));
  }
}

absl::Status Publisher::Publish(int64_t version,
                                const PublishOptions& options) const {
  SHARDKIT_RETURN_IF_ERROR(state_->Drain(internal::kPublish));
  return state_->Send(state_->Prepare(version, options), options.report);
}

Work Publisher::Start(int64_t version, const PublishOptions& options) const {
  const State::Prepared prepared = state_->Prepare(version, options);
  auto task =
      internal::CatchExceptions([&]() -> absl::StatusOr<internal::Task::Body> {
        return [state = state_, prepared, report = options.report] {
          return state->Send(prepared, report);
        };
      });
  if (!task.ok()) return Work(Publish(version, options));
  return state_->side.group.communicator().StartTask(internal::kPublish,
                                                     *std::move(task));
}

absl::Status internal::SyncAccess::Replace(
    const Publisher& publisher,
    const std::map<std::string, std::vector<Tensor>>& others) {
  return publisher.state_->side.Replace(others);
}

void internal::SyncAccess::GiveUp(const Publisher& publisher) {
  publisher.state_->audience.GiveUp();
}

absl::Status internal::SyncAccess::Refuse(const Publisher& publisher,
                                          const absl::Status& error) {
  SHARDKIT_RETURN_IF_ERROR(publisher.state_->Drain(kPublish));
  return publisher.state_->Send(error, nullptr);
}

}  // namespace shardkit
