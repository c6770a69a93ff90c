// Jobs across three hosts, which are network namespaces joined by a bridge.

#include <iostream>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/tests/launch/shell.h"

namespace shardkit {
namespace {

// With a namespace for processes too, nothing can outlive a script.
constexpr char kIsolated[] =
    "unshare --map-root-user --net --mount --uts --pid --fork --kill-child";

// Host N has the address 192.0.2.1N on eth0, which is cable N on the bridge.
constexpr char kNetwork[] = R"script(
  set -e
  mount -t tmpfs none /run
  mount -t proc none /proc
  on() { nsenter --net=/run/netns/host$1 "${@:2}"; }
  ip link add bridge0 up type bridge
  for host in 0 1 2; do
    ip netns add host$host
    ip link add cable$host type veth peer name eth0 netns host$host
    ip link set cable$host master bridge0 up
    on $host ip address add 192.0.2.1$host/24 dev eth0
    on $host ip link set eth0 up
    on $host ip link set lo up
  done
  set +e

  # launch HOST ARGUMENT...
  launch() {
    on $1 $SHARDKIT launch --hosts=3 --host-index=$1 --master-port=29500 \
      --master-addr=${master:-192.0.2.10} "${@:2}"
    echo "host $1 ended with $?"
  }
  launch_all() {
    for host in 2 1 0; do launch $host "$@" & done
    wait
  }
)script";

class HostsTest : public ::testing::Test {
 protected:
  void SetUp() override {
    const Outcome outcome = OnHosts("");
    if (outcome.status != 0) {
      GTEST_SKIP() << "needs iproute2, and the right to make namespaces; got "
                   << outcome;
    }
  }

  static Outcome OnHosts(const std::string& script) {
    return Shell(kNetwork + script, kIsolated);
  }
};

TEST_F(HostsTest, RunTheMainJob) {
  EXPECT_THAT(OnHosts("launch_all --ranks=2 -- $EXAMPLE"),
              Ends(0, {"on 6 ranks", "every byte matches", "host 0 .* 0$",
                       "host 1 .* 0$", "host 2 .* 0$"}));
}

TEST_F(HostsTest, UseSharedMemoryWithinEachAndTcpBetweenThem) {
  EXPECT_THAT(
      OnHosts("SHARDKIT_LOG=1 launch_all --ranks=2 -- $PROGRAM sum transfer"),
      Ends(0, {"rank=0 .* transport=shm.tcp .* status=OK",
               "rank=5 .* transport=shm.tcp .* status=OK",
               "rank 3 of 6 has the sum 21", "host 0 .* 0$", "host 2 .* 0$"}));
}

// The count includes the headers of every packet, and forming the group.
TEST_F(HostsTest, TheLinksCarryLittleMoreThanTheLeastPossible) {
  for (const auto& [call, copies] :
       {std::pair("broadcast", 2), {"all-gather", 2}, {"all-reduce", 4}}) {
    const Outcome outcome =
        OnHosts(absl::StrCat("launch_all --ranks=3 -- $PROGRAM ", call, R"(
      awk '/cable/ { sum += $2 } END { print "bytes " sum }' /proc/net/dev
    )"));
    ASSERT_THAT(outcome,
                Ends(0, {"host 0 .* 0$", "host 2 .* 0$", "^bytes [0-9]+$"}));
    const double ratio =
        std::stod(outcome.output.substr(outcome.output.rfind("bytes ") + 6)) /
        (copies << 24);
    std::cout << call << " moved " << ratio << " times the least\n";
    EXPECT_GE(ratio, 1);
    EXPECT_LE(ratio, 1.05);
  }
}

TEST_F(HostsTest, RanksThatCannotSeeEachOthersProcessesUseTcp) {
  EXPECT_THAT(
      OnHosts(R"(
    SHARDKIT_LOG=1 on 0 $SHARDKIT launch --ranks=2 -- \
      unshare --pid --fork --mount-proc $PROGRAM sum
  )"),
      Ends(0, {"rank=1 .* transport=tcp ", "rank 1 of 2 has the sum 3"}));
}

TEST_F(HostsTest, ACutLinkIsATimeoutThatNamesTheRank) {
  EXPECT_THAT(
      OnHosts(R"(
    export MASTER_ADDR=192.0.2.10 MASTER_PORT=29500 WORLD_SIZE=3
    for host in 0 1 2; do
      RANK=$host on $host $PROGRAM hasty sum outlive sum >log$host 2>&1 &
    done
    for host in 0 1 2; do await grep -q sum log$host; done
    ip link set cable2 nomaster
    wait
    grep . log?
  )"),
      Ends(0, {"^log0:DEADLINE_EXCEEDED.* rank 2 is .* cut off",
               "^log1:DEADLINE_EXCEEDED.* rank 2 is .* cut off",
               "^log2:DEADLINE_EXCEEDED", "^log0:rank 0 of 2 has the sum 3",
               "^log1:rank 1 of 2 has the sum 3"}));
}

TEST_F(HostsTest, OneMessageOnASlowLinkMayOutlastTheProgressTimeout) {
  // At the sender, where it drops nothing: a few losses in a row could keep a
  // connection silent for the whole timeout.
  const std::string throttle =
      "on 2 tc qdisc add dev eth0 root tbf rate 1600kbit burst 8k limit 4m";
  if (OnHosts(throttle).status != 0) GTEST_SKIP() << "needs tc and sch_tbf";
  EXPECT_THAT(OnHosts(throttle + R"(
    launch_all --ranks=1 -- $PROGRAM hasty transfer
  )"),
              Ends(0, {"host 0 .* 0$", "host 1 .* 0$", "host 2 .* 0$"}));
}

TEST_F(HostsTest, AFailureBeforeJoiningStopsEveryHost) {
  EXPECT_THAT(OnHosts(R"(
    launch 0 --ranks=1 -- $PROGRAM &
    launch 1 --ranks=1 -- $PROGRAM &
    connected() { on 1 ss -Htn state established | grep -q 29500; }
    await connected
    launch 2 --ranks=1 -- sh -c 'exit 3'
    wait
  )"),
              Ends(0, {"first failure: on another host, rank 2 exited",
                       "host 0 .* 1$", "host 1 .* 1$", "host 2 .* 3$"}));
}

// Debian gives a host's own name that address.
TEST_F(HostsTest, AnUnreachableAddressGetsAdviceThatWorks) {
  const std::string job = R"(
    echo 127.0.1.1 node0 >own
    echo 192.0.2.10 node0 >theirs
    export MASTER_ADDR=node0 MASTER_PORT=29500 WORLD_SIZE=3
    for host in 0 1 2; do
      test $host = 0 && names=own || names=theirs
      RANK=$host on $host unshare --mount sh -c \
        "mount --bind $names /etc/hosts && $PROGRAM sum" &
    done
    wait
  )";
  EXPECT_THAT(OnHosts(job),
              Ends(0, {"as rank 0 .*rank 0: .* 127.*set GLOO_SOCKET_IFNAME",
                       "as rank 2 .*rank 0: .* 127.*set GLOO_SOCKET_IFNAME"}));
  EXPECT_THAT(OnHosts("export GLOO_SOCKET_IFNAME=eth0" + job),
              Ends(0, {"rank 0 of 3 has the sum 6", "rank 2 of 3 has"}));
  EXPECT_THAT(OnHosts("export GLOO_SOCKET_IFNAME=eth9" + job),
              Ends(0, {"as rank 1 .*'eth9'.*eth0 \\(192.0.2.1"}));
}

// The only name service is a hosts file of the script's own.
TEST_F(HostsTest, RanksWaitForTheMastersNameToAppear) {
  EXPECT_THAT(
      OnHosts(R"(
    echo 'hosts: files' >services
    touch names
    mount --bind services /etc/nsswitch.conf
    mount --bind names /etc/hosts
    export MASTER_ADDR=master.svc MASTER_PORT=29500 WORLD_SIZE=2
    for host in 0 1; do RANK=$host on $host $PROGRAM sum & done
    MASTER_ADDR=never.svc RANK=1 on 2 $PROGRAM impatient
    echo "gave up with $?"
    echo 192.0.2.10 master.svc >>names
    wait
  )"),
      Ends(0, {"never.svc:29500: not reached by the deadline .cannot resolve",
               "gave up with 3", "rank 0 of 2 has the sum 3",
               "rank 1 of 2 has the sum 3"}));
}

// Gloo's listeners are brief, but their connections keep the address.
TEST_F(HostsTest, AJobOnOneHostUsesLoopbackAlone) {
  const auto local_addresses = [](const std::string& prelude) {
    return OnHosts(prelude + R"(
      on 0 $SHARDKIT launch --ranks=3 -- $PROGRAM sum forever >log &
      await grep -q sum log
      on 0 ss -Hatn | awk '{sub(/:[0-9]+$/, "", $4); print $4}' | sort -u
    )")
        .output;
  };
  EXPECT_EQ(local_addresses(""), "127.0.0.1\n");
  EXPECT_EQ(local_addresses("export GLOO_SOCKET_IFNAME=eth0"),
            "127.0.0.1\n192.0.2.10\n");
}

}  // namespace
}  // namespace shardkit
