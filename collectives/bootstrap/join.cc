#include "shardkit/collectives/bootstrap/join.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <string>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/catch_exceptions.h"
#include "shardkit/base/descriptor.h"
#include "shardkit/base/environment.h"
#include "shardkit/base/open_descriptors.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/base/trace/trace.h"
#include "shardkit/collectives/bootstrap/roll_call.h"
#include "shardkit/collectives/bootstrap/survey.h"
#include "shardkit/collectives/operation/signature.h"
#include "shardkit/collectives/rendezvous/address.h"
#include "shardkit/collectives/rendezvous/session_keys.h"
#include "shardkit/collectives/transport/gloo/gloo_transport.h"
#include "shardkit/collectives/transport/same_host/same_host_transport.h"
#include "shardkit/collectives/transport/skeleton.h"

namespace shardkit::internal {
namespace {

// Ranks whose messages differ in any way must have different versions.
constexpr int kProtocolVersion = 5;
constexpr int kMaxRanks = 1 << 20;

// Gloo may abort if it runs out of descriptors half-way. Both ends of a pair
// may call each other at once.
absl::Status CheckDescriptors(int rank, int size) {
  constexpr rlim_t kSpare = 10;
  const rlim_t needed =
      OpenDescriptors().size() + 2 * SkeletonOf(rank, size).size() + kSpare;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || needed <= limit.rlim_cur) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "a group of ", size, " needs ", needed, " open files, but the limit is ",
      limit.rlim_cur, "; raise ulimit -n"));
}

// Equal for two processes if they share a loopback interface. It names the
// host, its present boot, and the network namespace.
std::string HostIdentity() {
  std::array<char, 37> boot{};
  const Descriptor file(
      open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
  if (read(file.get(), boot.data(), boot.size() - 1) < 0) boot = {};
  std::array<char, 64> network{};
  if (readlink("/proc/thread-self/ns/net", network.data(), network.size() - 1) <
      0) {
    network = {};
  }
  return absl::StrCat(HostName(), " ", boot.data(), " ", network.data());
}

HostDigest DigestOfHost(const std::string& identity) {
  Signature signature;
  signature.Mix(identity);
  HostDigest digest;
  std::memcpy(digest.data(), signature.digest().data(), digest.size());
  return digest;
}

std::string RequestedAddress(const GroupOptions& options) {
  if (!options.address.empty()) return options.address;
  return EnvironmentVariable("GLOO_SOCKET_IFNAME");
}

// Says why this rank is not to use shared memory, or gives "" if it may.
absl::StatusOr<std::string> SharedMemoryRefusal(const GroupOptions& options) {
  const absl::string_view value = EnvironmentVariable("SHARDKIT_TRANSPORT");
  if (!value.empty() && value != "auto" && value != "tcp") {
    return Invalid("SHARDKIT_TRANSPORT is '", value, "'; expected auto or tcp");
  }
  if (options.transport == TransportChoice::kTcp) {
    return "GroupOptions::transport is kTcp";
  }
  return value == "tcp" ? "SHARDKIT_TRANSPORT is tcp" : "";
}

absl::Status CheckReachable(const absl::StatusOr<std::string>& address) {
  constexpr char kAdvice[] =
      "; set GLOO_SOCKET_IFNAME or GroupOptions::address to an interface that "
      "the other hosts can reach";
  if (!address.ok()) return Invalid(address.status().message(), kAdvice);
  if (!IsLoopback(*address)) return absl::OkStatus();
  return Invalid("the job spans several hosts, but this rank's address is ",
                 *address, kAdvice);
}

}  // namespace

absl::Status AsFormingError(const absl::Status& status) {
  return absl::IsAborted(status) || absl::IsInternal(status)
             ? absl::ResourceExhaustedError(status.message())
             : status;
}

absl::StatusOr<std::shared_ptr<Transport>> Join(Store& store, int rank,
                                                int size,
                                                const Settings& settings,
                                                absl::Time deadline) {
  const GroupOptions& options = settings.options;
  if (size < 1 || size > kMaxRanks || rank < 0 || rank >= size) {
    return Invalid("expected a world size from 1 to ", kMaxRanks,
                   " and a rank below it");
  }
  if (absl::StrContains(options.name, '\n')) {
    return Invalid("a group's name cannot contain a line break");
  }
  Attendee self;
  self.rank = rank;
  self.size = size;
  std::string requested;
  absl::StatusOr<std::string> address;
  absl::StatusOr<std::string> refusal;
  // A problem here does not end the call: the roll call tells every rank of it.
  self.problem = CatchExceptions([&] {
    self.settings =
        absl::StrCat("world size ", size, ", chunk_bytes ", options.chunk_bytes,
                     ", protocol ", kProtocolVersion);
    self.host = HostIdentity();
    SHARDKIT_RETURN_IF_ERROR(settings.problem);
    SHARDKIT_RETURN_IF_ERROR(TraceAsRank(rank));
    SHARDKIT_RETURN_IF_ERROR(CheckDescriptors(rank, size));
    requested = RequestedAddress(options);
    address = ResolveLocalAddress(requested.empty() ? store.LocalAddress()
                                                    : requested);
    if (!requested.empty()) SHARDKIT_RETURN_IF_ERROR(address.status());
    self.remote_problem = CheckReachable(address);
    refusal = SharedMemoryRefusal(options);
    return refusal.status();
  });
  SHARDKIT_ASSIGN_OR_RETURN(const Roll roll,
                            CallRoll(store, options, self, deadline));

  absl::StatusOr<std::shared_ptr<Transport>> connected = CatchExceptions([&] {
    return ConnectGlooTransport(
        store, roll.session, rank, size,
        roll.one_host && requested.empty() ? "127.0.0.1" : *address,
        DigestOfHost(self.host), options, settings.is_one_job, deadline);
  });
  if (absl::IsResourceExhausted(connected.status())) {
    AnnounceConnectFailure(store, roll.session,
                           Annotate(connected.status(), "rank ", rank));
  }
  if (!connected.ok()) return AsFormingError(connected.status());
  std::shared_ptr<Transport> network = *std::move(connected);
  // Every rank has now read all that it needs. Keys that stay do no harm.
  if (rank == 0) {
    DeleteKeysOfFormedGroup(store, options.name, roll.session).IgnoreError();
  }

  absl::StatusOr<Survey> survey =
      SurveyHosts(*network, rank, size, *refusal, options);
  if (!survey.ok()) return AsFormingError(survey.status());
  return AddSameHostTransport(std::move(network), rank, *std::move(survey),
                              options);
}

}  // namespace shardkit::internal
