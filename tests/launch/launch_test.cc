// The `shardkit` command itself, and `shardkit launch` on one host.

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/tests/launch/shell.h"

namespace shardkit {
namespace {

TEST(CommandTest, DescribesItself) {
  EXPECT_THAT(Shell("$SHARDKIT --help"), Ends(0, {"^Usage:", "^  launch "}));
  EXPECT_THAT(Shell("$SHARDKIT --version"), Ends(0, {"^shardkit [0-9.]+$"}));
  EXPECT_THAT(Shell("$SHARDKIT launch --help"), Ends(0, {"--master-addr"}));
  EXPECT_THAT(Shell("$SHARDKIT"), Ends(2, {"^Usage:"}));
  EXPECT_THAT(Shell("$SHARDKIT lunch"), Ends(2, {"unknown command 'lunch'"}));
}

TEST(LaunchTest, RefusesBadUsage) {
  for (const auto& [arguments, complaint] : {
           std::pair("-- true", "--ranks from 1"),
           {"--ranks=2", "no program"},
           {"--ranks=two true", "--ranks is 'two'"},
           {"--ranks -- true", "--ranks needs a value"},
           {"--rank=2 true", "unknown option --rank"},
           {"--ranks=2 --no-labels=1 true", "takes no value"},
           {"--ranks=2 --hosts=2 true", "--host-index from 0 to 1"},
           {"--ranks=2 --hosts=2 --host-index=1 true", "--master-port"},
           {"--ranks=2 --hosts=2 --host-index=1 --master-port=1 true",
            "needs --master-addr"},
       }) {
    EXPECT_THAT(Shell(std::string("$SHARDKIT launch ") + arguments),
                Ends(2, {complaint, "^Usage:"}));
  }
  EXPECT_THAT(Shell("$SHARDKIT launch --ranks 2 ./absent"),
              Ends(1, {"cannot run ./absent: No such file"}));
}

TEST(LaunchTest, RanksJoinOneJobAndLeaveNoFile) {
  EXPECT_THAT(Shell(R"(
    TMPDIR=$PWD RANK=7 $SHARDKIT launch --ranks=3 -- $PROGRAM rejoin sum &&
      ! ls -A | grep .
  )"),
              Ends(0, {R"(^\[rank 0\] rank 0 of 3 has the sum 6$)",
                       R"(^\[rank 1\] rank 1 of 3 has the sum 6$)",
                       R"(^\[rank 2\] rank 2 of 3 has the sum 6$)"}));
}

TEST(LaunchTest, TheExampleJoinsInsteadOfStartingRanks) {
  EXPECT_THAT(Shell("$SHARDKIT launch --ranks=3 -- $EXAMPLE --ranks=5"),
              Ends(0, {"on 3 ranks", "every byte matches"}));
}

TEST(LaunchTest, LabelsWholeLinesAndKeepsTheStreamsApart) {
  EXPECT_THAT(Shell(R"(
    $SHARDKIT launch --ranks=2 -- sh -c \
      'printf a; sleep 0.1; echo b; echo c >&2; seq 50000; printf end' >out 2>err
    grep -c '^\[rank [01]\] [0-9]*$' out
    grep -v '[0-9]$' out | sort | tr '\n' ,
    sort err | tr '\n' ,
    $SHARDKIT launch --ranks=1 --no-labels -- echo a --help
  )")
                  .output,
              "100000\n[rank 0] ab,[rank 0] end,[rank 1] ab,[rank 1] end,"
              "[rank 0] c,[rank 1] c,a --help\n");
}

TEST(LaunchTest, EndsWhenNobodyReadsItsOutput) {
  EXPECT_THAT(Shell("$SHARDKIT launch --ranks=2 -- yes | head -1"),
              Ends(0, {"first failure: rank . was killed by signal 13"}));
}

TEST(LaunchTest, NamesARankThatCrashesRatherThanThoseThatNotice) {
  EXPECT_THAT(Shell("$SHARDKIT launch --ranks=3 -- $PROGRAM crash sum"),
              Ends(137, {"first failure: rank 1 was killed by signal 9"}));
}

TEST(LaunchTest, NamesARankThatGivesUpThoughItIsTheLastToExit) {
  EXPECT_THAT(Shell(R"(
    $SHARDKIT launch --ranks=3 -- sh -c \
      '$PROGRAM give-up sum; s=$?; test $RANK = 1 && sleep 1.5; exit $s'
  )"),
              Ends(5, {"first failure: rank 1 exited with status 5"}));
}

TEST(LaunchTest, StopsTheOthersAndAllThatTheyStarted) {
  EXPECT_THAT(Shell(R"(
    cat >rank <<'END'
      trap '' TERM
      setsid sleep 100 &
      echo $$ $! >pids$RANK
      test $RANK = 0 && wait
      until test -s pids0; do sleep 0.02; done
      exit 7
END
    $SHARDKIT launch --ranks=2 --grace=1 -- sh rank
    status=$?
    for pid in $(cat pids0 pids1); do test -e /proc/$pid && exit 99; done
    exit $status
  )"),
              Ends(7, {"stopping rank 0", "killing rank 0",
                       "first failure: rank 1 exited with status 7"}));
}

TEST(LaunchTest, ForwardsSignals) {
  EXPECT_THAT(Shell(R"(
    cat >rank <<'END'
      trap 'touch usr$RANK' USR1
      trap 'echo saved; exit 0' TERM
      echo $$ >ready$RANK
      while true; do sleep 0.02; done
END
    # Not dash, which never shows as stopped if that happens inside vfork.
    $SHARDKIT launch --ranks=2 -- bash rank &
    await test -s ready0 -a -s ready1
    kill -TSTP $!
    await grep -q stopped /proc/$(cat ready0)/status
    await grep -q stopped /proc/$!/status
    kill -CONT $!
    kill -USR1 $!
    await test -e usr0 -a -e usr1
    kill -TERM $!
    wait $!
  )"),
              Ends(0, {R"(\[rank 0\] saved)", R"(\[rank 1\] saved)"}));
}

TEST(LaunchTest, RanksEndWithTheLauncher) {
  for (const auto& [signal, status] : {std::pair("TERM", 143), {"KILL", 137}}) {
    EXPECT_THAT(Shell(std::string("signal=") + signal + R"(
      $SHARDKIT launch --ranks=1 -- sh -c 'echo $$ >pid; exec sleep 100' &
      await test -s pid
      kill -$signal $!
      ended() { ! grep -q '^State:.[^Z]' /proc/$(cat pid)/status; }
      await ended
      wait $!
    )"),
                Ends(status));
  }
}

TEST(LaunchTest, LogsEachCallOnRequest) {
  EXPECT_THAT(
      Shell("SHARDKIT_LOG=1 $SHARDKIT launch --ranks=2 -- $PROGRAM sum"),
      Ends(0, {"shardkit: rank=1 group_size=2 operation=AllReduce "
               "transport=shm sent=8 received=8 microseconds=[0-9]+ "
               "status=OK$"}));
  EXPECT_EQ(Shell("SHARDKIT_LOG=0 $SHARDKIT launch --ranks=2 $PROGRAM").output,
            "");
}

TEST(SlurmTest, ItsVariablesAreEnoughOnOneHost) {
  EXPECT_THAT(Shell(R"(
    export SLURM_JOB_ID=$$ SLURM_STEP_ID=0 SLURM_STEP_NUM_NODES=1 SLURM_NTASKS=2
    export WORLD_SIZE=2  # As batch scripts do for PyTorch.
    SLURM_PROCID=1 $PROGRAM sum &
    SLURM_PROCID=0 $PROGRAM sum && wait $!
  )"),
              Ends(0, {"rank 0 of 2 has the sum 3", "rank 1 of 2 has"}));
}

}  // namespace
}  // namespace shardkit
