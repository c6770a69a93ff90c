#include "shardkit/tools/cli/launch/launch.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/rendezvous/tcp_store.h"
#include "shardkit/tools/cli/launch/failure_relay.h"
#include "shardkit/tools/cli/launch/supervisor.h"

namespace shardkit::cli {
namespace {

using internal::Invalid;

constexpr char kUsage[] =
    R"(Usage: shardkit launch --ranks=N [OPTION...] -- PROGRAM [ARGUMENT...]

Runs N copies of PROGRAM on this host as ranks of one job, which each joins with
ProcessGroup::FromEnvironment() or PyTorch's init_process_group(). Labels their
output and forwards signals to them. If a rank fails, stops the others and exits
with that rank's status.

  -n N, --ranks=N     ranks on this host; after -n, the -- may be left out
  --grace=SECONDS     how long a rank has to end once told to (default 10)
  --no-labels         let the ranks write straight to our own output

For several hosts, run the same command on each, but for --host-index:

  --hosts=H           how many hosts there are; the job has H * N ranks
  --host-index=I      which one this is, from 0; its first rank is I * N
  --master-addr=HOST  the name or address by which all hosts reach host 0
  --master-port=PORT  a free port on host 0

Nothing is authenticated or encrypted: use a trusted network.
)";

constexpr int kMaxRanksPerHost = 1024;
constexpr int kMaxHosts = 1024;

struct Request {
  int ranks = 0;
  int grace = 10;
  bool no_labels = false;
  int hosts = 1;
  int host_index = -1;
  std::string master_addr;
  int master_port = 0;
  std::vector<std::string> program;
};

absl::Status CheckRange(const char* flag, int value, int min, int max) {
  if (value >= min && value <= max) return absl::OkStatus();
  return Invalid("expected ", flag, " from ", min, " to ", max);
}

absl::StatusOr<Request> Parse(absl::Span<const std::string> args) {
  Request r;
  SHARDKIT_ASSIGN_OR_RETURN(
      r.program, ParseOptions(args, {{"ranks", &r.ranks, 'n'},
                                     {"grace", &r.grace},
                                     {"no-labels", &r.no_labels},
                                     {"hosts", &r.hosts},
                                     {"host-index", &r.host_index},
                                     {"master-addr", &r.master_addr},
                                     {"master-port", &r.master_port}}));
  if (r.hosts == 1) {
    if (r.host_index == -1) r.host_index = 0;
    if (r.master_addr.empty()) r.master_addr = "127.0.0.1";
  }
  absl::Status status = CheckRange("--ranks", r.ranks, 1, kMaxRanksPerHost);
  status.Update(CheckRange("--grace", r.grace, 0, 24 * 60 * 60));
  SHARDKIT_RETURN_IF_ERROR(status);
  SHARDKIT_RETURN_IF_ERROR(CheckRange("--hosts", r.hosts, 1, kMaxHosts));
  status.Update(CheckRange("--host-index", r.host_index, 0, r.hosts - 1));
  status.Update(CheckRange("--master-port", r.master_port, r.hosts > 1 ? 1 : 0,
                           UINT16_MAX));
  SHARDKIT_RETURN_IF_ERROR(status);
  if (r.master_addr.empty()) return Invalid("--hosts needs --master-addr");
  if (r.program.empty()) return Invalid("no program is given");
  return r;
}

bool PassesHelpOn(absl::Span<const std::string> args) {
  const absl::StatusOr<Request> request = Parse(args);
  return request.ok() &&
         std::any_of(request->program.begin(), request->program.end(), IsHelp);
}

// What all ranks on this host have in common.
void ExportJob(const Request& request) {
  const auto set = [](const char* name, const absl::AlphaNum& value) {
    setenv(name, absl::StrCat(value).c_str(), /*replace=*/1);
  };
  set("WORLD_SIZE", request.hosts * request.ranks);
  set("LOCAL_WORLD_SIZE", request.ranks);
  set("MASTER_ADDR", request.master_addr);
  set("MASTER_PORT", request.master_port);
  // torchrun's way to say that the launcher serves the store.
  set("TORCHELASTIC_USE_AGENT_STORE", "True");
  // PyTorch 2.4 then insists on this one.
  set("TORCHELASTIC_RESTART_COUNT", 0);
  // Each rank gets its own.
  unsetenv("RANK");
  unsetenv("LOCAL_RANK");
}

absl::StatusOr<int> Launch(Request request) {
  SHARDKIT_ASSIGN_OR_RETURN(
      const std::unique_ptr<Supervisor> supervisor,
      Supervisor::Create(absl::Seconds(request.grace), !request.no_labels));
  std::unique_ptr<TcpStoreServer> server;
  if (request.host_index == 0) {
    SHARDKIT_ASSIGN_OR_RETURN(
        server,
        TcpStoreServer::Start(request.master_addr, request.master_port));
    request.master_port = server->port();
  }
  ExportJob(request);
  std::optional<FailureRelay> relay;
  if (request.hosts > 1) {
    relay.emplace(request.master_addr, request.master_port);
  }
  for (int local = 0; local < request.ranks; ++local) {
    const int rank = request.host_index * request.ranks + local;
    const absl::Status started = supervisor->Start(
        rank, request.program,
        {absl::StrCat("RANK=", rank), absl::StrCat("LOCAL_RANK=", local)});
    if (!started.ok() && relay) relay->Post(started.message());
    SHARDKIT_RETURN_IF_ERROR(started);
  }
  return supervisor->Wait(relay ? &*relay : nullptr);
}

int Run(absl::Span<const std::string> args) {
  const absl::StatusOr<Request> request = Parse(args);
  if (!request.ok()) {
    return UsageError(kLaunchCommand, request.status().message());
  }
  const absl::StatusOr<int> status =
      internal::CatchExceptions([&] { return Launch(*request); });
  return status.ok() ? *status : Failure(kLaunchCommand, status.status());
}

}  // namespace

const Command kLaunchCommand = {"launch", "Run a program as the ranks of a job",
                                kUsage, Run, PassesHelpOn};

}  // namespace shardkit::cli
