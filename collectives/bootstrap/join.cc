#include "shardkit/collectives/bootstrap/join.h"

#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/bootstrap/roll_call.h"
#include "shardkit/collectives/bootstrap/survey.h"
#include "shardkit/collectives/call/signature.h"
#include "shardkit/collectives/rendezvous/address.h"
#include "shardkit/collectives/transport/gloo/gloo_transport.h"
#include "shardkit/collectives/transport/same_host/same_host_transport.h"

namespace shardkit::internal {
namespace {

// Ranks whose messages differ in any way must have different versions.
constexpr int kProtocolVersion = 3;
constexpr int kMaxRanks = 1 << 20;

absl::Status CheckOptions(const GroupOptions& options) {
  if (options.setup_timeout <= absl::ZeroDuration() ||
      options.arrival_timeout <= absl::ZeroDuration() ||
      options.progress_timeout <= absl::ZeroDuration()) {
    return Invalid("every timeout must be positive");
  }
  if (options.chunk_bytes < 64 || options.chunk_bytes > (1 << 30) ||
      options.chunk_bytes % 64 != 0) {
    return Invalid("chunk_bytes is ", options.chunk_bytes,
                   "; expected a multiple of 64 from 64 to 2^30");
  }
  if (options.window < 1 || options.window > 1024) {
    return Invalid("window is ", options.window, "; expected 1 to 1024");
  }
  return absl::OkStatus();
}

// Gloo may abort if it runs out of descriptors half-way.
absl::Status CheckDescriptors(int size) {
  constexpr rlim_t kSpare = 8;
  rlim_t needed = size + kSpare;
  std::error_code error;
  for (std::filesystem::directory_iterator it("/proc/self/fd", error), end;
       !error && it != end; it.increment(error)) {
    ++needed;
  }
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || needed <= limit.rlim_cur) {
    return absl::OkStatus();
  }
  return absl::ResourceExhaustedError(absl::StrCat(
      "a group of ", size, " needs ", needed, " open files, but the limit is ",
      limit.rlim_cur, "; raise ulimit -n"));
}

// Names the running kernel and the network namespace within it.
std::string HostIdentity() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  std::error_code ignored;
  return absl::StrCat(
      name.data(), " ", boot, " ",
      std::filesystem::read_symlink("/proc/thread-self/ns/net", ignored)
          .string());
}

std::string RequestedAddress(const GroupOptions& options) {
  if (!options.address.empty()) return options.address;
  const char* interface = std::getenv("GLOO_SOCKET_IFNAME");
  return interface == nullptr ? "" : interface;
}

// Says why this rank is not to use shared memory, or gives "" if it may.
absl::StatusOr<std::string> SharedMemoryRefusal(const GroupOptions& options) {
  const char* variable = std::getenv("SHARDKIT_TRANSPORT");
  const absl::string_view value = variable == nullptr ? "" : variable;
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

absl::StatusOr<std::shared_ptr<Transport>> Join(Store& store, int rank,
                                                int size,
                                                const GroupOptions& options,
                                                absl::Time deadline) {
  if (size < 1 || size > kMaxRanks || rank < 0 || rank >= size) {
    return Invalid("expected a world size from 1 to ", kMaxRanks,
                   " and a rank below it");
  }
  if (absl::StrContains(options.name, '\n')) {
    return Invalid("a group's name cannot contain a line break");
  }
  const std::string requested = RequestedAddress(options);
  const absl::StatusOr<std::string> address =
      ResolveLocalAddress(requested.empty() ? store.LocalAddress() : requested);

  Attendee self;
  self.rank = rank;
  self.size = size;
  self.settings =
      absl::StrCat("world size ", size, ", chunk_bytes ", options.chunk_bytes,
                   ", protocol ", kProtocolVersion);
  self.host = HostIdentity();
  self.problem = CheckOptions(options);
  self.problem.Update(CheckDescriptors(size));
  if (!requested.empty()) self.problem.Update(address.status());
  const absl::StatusOr<std::string> refusal = SharedMemoryRefusal(options);
  self.problem.Update(refusal.status());
  self.remote_problem = CheckReachable(address);

  SHARDKIT_ASSIGN_OR_RETURN(
      const Roll roll,
      CallRoll(store, "shardkit/" + options.name, self, deadline));
  SHARDKIT_ASSIGN_OR_RETURN(
      std::shared_ptr<Transport> network,
      ConnectGlooTransport(
          store, roll.session, rank, size,
          roll.one_host && requested.empty() ? "127.0.0.1" : *address, options,
          deadline));
  Signature host;
  host.Mix(self.host);
  SHARDKIT_ASSIGN_OR_RETURN(
      Survey survey,
      SurveyHosts(*network, rank, size, host.digest(), *refusal, options));
  return AddSameHostTransport(std::move(network), rank, std::move(survey),
                              options);
}

}  // namespace shardkit::internal
