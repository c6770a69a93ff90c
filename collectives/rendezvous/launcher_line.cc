#include "shardkit/collectives/rendezvous/launcher_line.h"

#include <sys/socket.h>
#include <sys/time.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>

#include "absl/strings/numbers.h"
#include "absl/strings/string_view.h"
#include "shardkit/base/environment.h"

namespace shardkit::internal {
namespace {

constexpr char kVariable[] = "SHARDKIT_LAUNCHER";

// An abstract name follows a null byte, and ends where the address does.
constexpr size_t kNameOffset = offsetof(sockaddr_un, sun_path) + 1;

Descriptor DatagramSocket() {
  return Descriptor(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
}

}  // namespace

LauncherLine::LauncherLine()
    : name_(EnvironmentVariable(kVariable)),
      rank_(EnvironmentVariable("RANK")) {}

void LauncherLine::ReportLostPeer() const {
  if (name_.empty()) return;
  sockaddr_un address{AF_UNIX, {}};
  const size_t length =
      name_.copy(address.sun_path + 1, sizeof(address) - kNameOffset);
  const Descriptor socket = DatagramSocket();
  constexpr timeval kPatience{0, 250'000};  // The queue is short.
  setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &kPatience,
             sizeof(kPatience));
  sendto(socket.get(), rank_.data(), rank_.size(), MSG_NOSIGNAL,
         reinterpret_cast<const sockaddr*>(&address), kNameOffset + length);
}

absl::StatusOr<LostPeerReports> LostPeerReports::Listen() {
  LostPeerReports reports;
  reports.socket_ = DatagramSocket();
  sockaddr_un address{AF_UNIX, {}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof(address);
  // Given the family alone, Linux picks an abstract name of hexadecimal digits.
  if (!reports.socket_.valid() ||
      bind(reports.descriptor(), generic, sizeof(sa_family_t)) != 0 ||
      getsockname(reports.descriptor(), generic, &size) != 0 ||
      setenv(kVariable, address.sun_path + 1, /*replace=*/1) != 0) {
    return absl::ErrnoToStatus(errno, "cannot listen for the ranks' reports");
  }
  return reports;
}

std::optional<int> LostPeerReports::Next() const {
  char text[16];
  while (true) {
    const ssize_t size = recv(descriptor(), text, sizeof(text), MSG_DONTWAIT);
    if (size < 0) return std::nullopt;
    int rank = 0;
    if (absl::SimpleAtoi(absl::string_view(text, size), &rank)) return rank;
  }
}

}  // namespace shardkit::internal
