#include "shardkit/collectives/rendezvous/address.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <unistd.h>

#include <cerrno>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "shardkit/base/annotate.h"
#include "shardkit/base/environment.h"
#include "shardkit/base/status_macros.h"
#include "shardkit/collectives/rendezvous/socket.h"

namespace shardkit::internal {
namespace {

struct Interface {
  std::string name;
  std::string address;
};

// One entry for each usable address, IPv4 first.
std::vector<Interface> ListInterfaces() {
  std::vector<Interface> interfaces;
  ifaddrs* list = nullptr;
  if (getifaddrs(&list) != 0) return interfaces;
  const absl::Cleanup free_list = [list] { freeifaddrs(list); };
  for (const int family : {AF_INET, AF_INET6}) {
    for (const ifaddrs* entry = list; entry != nullptr;
         entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != family ||
          (entry->ifa_flags & IFF_UP) == 0) {
        continue;
      }
      const std::string address =
          CopySocketAddress(*entry->ifa_addr).NumericHost();
      // A link-local address has a scope, which means nothing to other hosts.
      if (!absl::StrContains(address, '%')) {
        interfaces.push_back({entry->ifa_name, address});
      }
    }
  }
  return interfaces;
}

absl::StatusOr<std::string> BindableAddressOfHost(const std::string& host) {
  SHARDKIT_ASSIGN_OR_RETURN(const std::vector<SocketAddress> addresses,
                            ResolveHost(host, /*port=*/0));
  std::string loopback;
  for (const SocketAddress& address : addresses) {
    std::string numeric = address.NumericHost();
    if (numeric == "0.0.0.0" || numeric == "::") {
      return Invalid("'", host, "' is a wildcard, which no peer can call");
    }
    const Descriptor socket = NewSocket(address.family());
    if (!socket.valid() && errno != EAFNOSUPPORT) {
      return absl::ErrnoToStatus(errno, "cannot create a socket");
    }
    if (bind(socket.get(), address.get(), address.size) != 0) continue;
    if (!IsLoopback(numeric)) return numeric;
    if (loopback.empty()) loopback = numeric;
  }
  if (!loopback.empty()) return loopback;
  return Invalid("'", host, "' (", addresses.front().NumericHost(),
                 ") is not an address of this host");
}

}  // namespace

absl::StatusOr<std::string> ResolveLocalAddress(
    const std::string& host_or_interface) {
  const size_t comma = host_or_interface.find(',');
  const std::string name = host_or_interface.substr(0, comma);
  const std::vector<Interface> interfaces = ListInterfaces();
  std::vector<std::string> choices;
  for (const Interface& interface : interfaces) {
    if (interface.name == name) return interface.address;
    choices.push_back(
        absl::StrCat(interface.name, " (", interface.address, ")"));
  }

  absl::Status problem =
      Invalid("no interface '", name, "' is up and has an address");
  if (comma == std::string::npos && if_nametoindex(name.c_str()) == 0) {
    absl::StatusOr<std::string> address =
        BindableAddressOfHost(name.empty() ? HostName() : name);
    if (address.ok() || absl::IsResourceExhausted(address.status())) {
      return address;
    }
    problem = address.status();
  }
  return Invalid(problem.message(), "; this host's interfaces are ",
                 absl::StrJoin(choices, ", "));
}

bool IsLoopback(const std::string& numeric) {
  constexpr int kLoopbackNetwork = 127;
  unsigned char v4[4];
  if (inet_pton(AF_INET, numeric.c_str(), v4) == 1) {
    return v4[0] == kLoopbackNetwork;
  }
  in6_addr v6;
  if (inet_pton(AF_INET6, numeric.c_str(), &v6) != 1) return false;
  return IN6_IS_ADDR_LOOPBACK(&v6) ||
         (IN6_IS_ADDR_V4MAPPED(&v6) && v6.s6_addr[12] == kLoopbackNetwork);
}

}  // namespace shardkit::internal
