#include "shardkit/collectives/bootstrap/form_group.h"

#include <memory>
#include <new>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/time/clock.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/bootstrap/join.h"
#include "shardkit/collectives/call/communicator.h"
#include "shardkit/collectives/process_group.h"
#include "shardkit/collectives/rendezvous/job_environment.h"
#include "shardkit/collectives/rendezvous/tcp_store.h"

namespace shardkit {
namespace {

using internal::Annotate;
using internal::Communicator;
using internal::Exchange;
using internal::Settings;
using internal::Signature;

absl::StatusOr<ProcessGroup> Form(Store& store, int rank, int size,
                                  const Settings& settings,
                                  absl::Time deadline) {
  SHARDKIT_ASSIGN_OR_RETURN(
      auto transport, internal::Join(store, rank, size, settings, deadline));
  std::vector<int> members(size);
  std::iota(members.begin(), members.end(), 0);
  ProcessGroup group(Communicator::Create(
      std::move(transport), settings.options, internal::kWorldChannel,
      std::move(members), rank, settings.options.name));
  // No rank reports success unless all are connected.
  SHARDKIT_RETURN_IF_ERROR(internal::AsFormingError(group.communicator().Run(
      "Connect", [](Exchange&) { return absl::OkStatus(); },
      [](Signature&) {})));
  group.communicator().ResetUsage();
  return group;
}

absl::StatusOr<ProcessGroup> FormInJob(const JobEnvironment& job,
                                       const GroupOptions& options) {
  const Settings settings = Settings::From(options);
  const absl::Time deadline = absl::Now() + settings.options.setup_timeout;
  std::unique_ptr<TcpStoreServer> server;
  if (job.rank == GlobalRank(0) && !job.launcher_serves_store) {
    SHARDKIT_ASSIGN_OR_RETURN(
        server, TcpStoreServer::Start(job.master_addr, job.master_port));
  }
  auto store = ConnectTcpStore(job.master_addr, job.master_port, deadline);
  if (absl::IsResourceExhausted(store.status())) return store.status();
  if (!store.ok()) {
    return Annotate(
        store.status(),
        job.launcher_serves_store
            ? "the launcher (torchrun from version 2.4) should serve the store"
            : "rank 0 should serve the store");
  }
  return Form(**store, job.rank.value(), job.world_size, settings, deadline);
}

// Calls `form`, and says in its error, or in place of its exception, who
// failed.
template <typename Function>
absl::StatusOr<ProcessGroup> Forming(int rank, int size, Function form) {
  absl::StatusOr<ProcessGroup> group = internal::CatchExceptions(form);
  if (group.ok()) return group;
  return Annotate(group.status(), "forming a group as rank ", rank, " of ",
                  size);
}

}  // namespace

absl::StatusOr<ProcessGroup> internal::FormGroup(Store& store, int rank,
                                                 int size,
                                                 const Settings& settings) {
  return Forming(rank, size, [&] {
    return Form(store, rank, size, settings,
                absl::Now() + settings.options.setup_timeout);
  });
}

absl::StatusOr<ProcessGroup> ProcessGroup::Create(Store& store, GlobalRank rank,
                                                  int size,
                                                  const GroupOptions& options) {
  return internal::CatchExceptions([&] {
    return internal::FormGroup(store, rank.value(), size,
                               Settings::From(options));
  });
}

absl::StatusOr<ProcessGroup> ProcessGroup::FromEnvironment(
    const GroupOptions& options) try {
  SHARDKIT_ASSIGN_OR_RETURN(const std::optional<JobEnvironment> job,
                            ReadJobEnvironment());
  if (!job) {
    return absl::FailedPreconditionError(
        "no launcher started this process: RANK, WORLD_SIZE, MASTER_ADDR and "
        "MASTER_PORT are not set");
  }
  return Forming(job->rank.value(), job->world_size,
                 [&] { return FormInJob(*job, options); });
} catch (const std::bad_alloc&) {
  return internal::OutOfMemory();
}

}  // namespace shardkit
