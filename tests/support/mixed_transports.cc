#include "shardkit/tests/support/mixed_transports.h"

#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>

#include "absl/strings/str_cat.h"

namespace shardkit {
namespace {

constexpr char kInterface[] = "eth0";

std::array<int, 2> hosts = {-1, -1};  // Descriptors of their namespaces.
int forks = 0;
bool is_test_process = true;

bool Succeeds(const std::string& script) {
  const std::string line = "set -e; PATH=$PATH:/usr/sbin:/sbin; " + script;
  // NOLINTNEXTLINE(bugprone-command-processor)
  return std::system(line.c_str()) == 0;
}

void Require(bool done, const char* what) {
  if (done) return;
  std::fprintf(stderr, "cannot %s\n", what);
  _exit(1);
}

// As `unshare --map-root-user`. Fails if the process has a second thread.
bool BecomeRootOfOwnNamespace() {
  const uid_t user = geteuid();
  const gid_t group = getegid();
  if (unshare(CLONE_NEWUSER) != 0) return false;
  std::ofstream("/proc/self/setgroups") << "deny";
  std::ofstream("/proc/self/uid_map") << "0 " << user << " 1";
  std::ofstream("/proc/self/gid_map") << "0 " << group << " 1";
  return true;
}

int EnterNewHost() {
  Require(unshare(CLONE_NEWNET) == 0, "make a network namespace");
  return open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
}

bool MakeHosts() {
  // There is no way back out of a namespace, so another process tries first.
  if (!Succeeds("unshare --map-root-user --net ip link add type veth") ||
      !BecomeRootOfOwnNamespace()) {
    return false;
  }
  for (int& host : hosts) host = EnterNewHost();
  // Between equal indices, the kernel can take a second to see the carrier.
  Require(
      Succeeds(absl::StrCat(
          "ip link add ", kInterface, " index 11 type veth peer name ",
          kInterface, " index 10 netns /proc/", getpid(), "/fd/", hosts[0])),
      "join the hosts");
  for (const int host : {0, 1}) {
    Require(setns(hosts[host], CLONE_NEWNET) == 0 &&
                Succeeds(absl::StrCat("ip address add 192.0.2.1", host,
                                      "/24 dev ", kInterface, "; ip link set ",
                                      kInterface, " up; ip link set lo up")),
            "give a host its address");
  }
  setenv("GLOO_SOCKET_IFNAME", kInterface, 1);
  return true;
}

void InChild() {
  if (!is_test_process) return;
  is_test_process = false;
  if (InterfaceBetweenHosts() != nullptr) {
    Require(setns(hosts[forks / 2 % 2], CLONE_NEWNET) == 0, "enter a host");
  } else if (forks % 3 == 1) {
    setenv("SHARDKIT_TRANSPORT", "tcp", 1);
  }
}

__attribute__((constructor)) void Install() {
  if (std::getenv("SHARDKIT_TEST_MIXED") == nullptr) return;
  if (!MakeHosts()) {
    std::fputs(
        "Several hosts need iproute2 and the right to make namespaces. Mixing "
        "the transports within this host instead.\n",
        stderr);
  }
  pthread_atfork(nullptr, [] { ++forks; }, InChild);
}

}  // namespace

const char* InterfaceBetweenHosts() {
  return hosts[0] < 0 ? nullptr : kInterface;
}

void EnterFirstHost() {
  Require(hosts[0] < 0 || setns(hosts[0], CLONE_NEWNET) == 0, "enter a host");
}

const char* AddressOfFirstHost() {
  return hosts[0] < 0 ? "127.0.0.1" : "192.0.2.10";
}

}  // namespace shardkit
