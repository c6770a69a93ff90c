// The real torchrun and mpirun, and PyTorch under our launcher. They must be on
// PATH or named by TORCHRUN, MPIRUN and SHARDKIT_PYTHON. docs/launching.md says
// how to run this test.

#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "shardkit/tests/launch/shell.h"

namespace shardkit {
namespace {

Outcome Torchrun(const std::string& arguments) {
  return Shell(
      "${TORCHRUN:-torchrun} --standalone --local-addr=127.0.0.1 "
      "--nproc-per-node=3 --no-python " +
      arguments);
}

Outcome Mpirun(const std::string& arguments) {
  return Shell(
      "TMPDIR=/tmp ${MPIRUN:-mpirun} --allow-run-as-root --oversubscribe "
      "--mca plm isolated --mca oob_tcp_if_include lo -n 3 " +
      arguments);
}

TEST(TorchrunTest, RunsTheMainJob) {
  EXPECT_THAT(Torchrun("$EXAMPLE"),
              Ends(0, {"on 3 ranks", "every byte matches"}));
}

TEST(TorchrunTest, RanksJoinAgainAfterARestart) {
  EXPECT_THAT(Torchrun(R"(--max-restarts=1 sh -c '
    echo attempt $TORCHELASTIC_RESTART_COUNT
    test $TORCHELASTIC_RESTART_COUNT = 0 && exec $PROGRAM crash sum
    exec $PROGRAM rejoin sum'
  )"),
              Ends(0, {"^attempt 1$", "rank 0 of 3 has the sum 6",
                       "rank 1 of 3 has the sum 6"}));
}

// The agent whose worker fails counts a restart. The other restarts its worker
// too, but counts none.
TEST(TorchrunTest, RanksOfTwoAgentsJoinAgainAfterARestart) {
  EXPECT_THAT(
      Shell(R"(
    cat >worker <<'END'
      if test -e ran$node; then
        echo node $node has counted $TORCHELASTIC_RESTART_COUNT
        exec $PROGRAM sum
      fi
      $PROGRAM && touch ran$node
      until test -e ran0 -a -e ran1; do sleep 0.02; done
      test $node = 1 && exit 1
      exec sleep 100
END
    agent() {
      node=$1 ${TORCHRUN:-torchrun} --nnodes=2 --nproc-per-node=1 \
        --max-restarts=1 --monitor-interval=0.1 --local-addr=127.0.0.1 \
        --rdzv-backend=c10d --rdzv-id=job --rdzv-endpoint=127.0.0.1:29400 \
        --rdzv-conf=is_host=$((1 - $1)) --no-python sh worker
    }
    agent 1 &
    agent 0 && wait $!
  )"),
      Ends(0, {"^node 0 has counted 0$", "^node 1 has counted 1$",
               "rank 0 of 2 has the sum 3", "rank 1 of 2 has the sum 3"}));
}

TEST(PyTorchTest, JoinsUnderOurLauncherAndCanUseAllOfTheStore) {
  EXPECT_THAT(
      Shell(R"script(
    cat >train.py <<'END'
import datetime, os, subprocess
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
rank = dist.get_rank()
total = torch.tensor([rank + 1])
dist.all_reduce(total, group=dist.new_group([0, 1]))
dist.monitored_barrier()

store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
mine, other = f"key{rank}", f"key{1 - rank}"
store.multi_set([mine], ["a"])
store.append(mine, "b")
store.add(f"done{rank}", 1)
store.wait(["done0", "done1"])
assert store.multi_get([mine, other]) == [b"ab", b"ab"]
assert store.compare_set(f"new{rank}", "", "c") == b"c"
assert store.delete_key(f"new{rank}") and not store.check([f"new{rank}"])
assert store.num_keys() >= 4
try:
    store.wait(["never"], datetime.timedelta(milliseconds=50))
    raise SystemExit("the wait did not time out")
except RuntimeError:
    assert store.get(mine) == b"ab"
if hasattr(store, "queue_push"):
    store.queue_push(f"for{1 - rank}", mine)
    assert store.queue_pop(f"for{rank}") == other.encode()
    assert store.queue_len(f"for{rank}") == 0
if hasattr(store, "list_keys"):
    assert mine in store.list_keys()
if hasattr(store, "barrier"):
    store.barrier("barrier", 2)
subprocess.run([os.environ["PROGRAM"], "sum"], check=True)
print("PyTorch has the sum", total.item())
dist.destroy_process_group()
END
    GLOO_SOCKET_IFNAME=lo $SHARDKIT launch --ranks=2 -- \
      ${SHARDKIT_PYTHON:-python3} train.py
  )script"),
      Ends(0, {"rank 0. PyTorch has the sum 3", "rank 1. PyTorch has the sum 3",
               "rank 1 of 2 has the sum 3"}));
}

TEST(MpirunTest, RunsTheMainJob) {
  EXPECT_THAT(Mpirun("$EXAMPLE"),
              Ends(0, {"on 3 ranks", "every byte matches"}));
}

TEST(MpirunTest, RanksJoinTwice) {
  EXPECT_THAT(Mpirun("$PROGRAM rejoin sum"),
              Ends(0, {"rank 0 of 3 has the sum 6", "rank 2 of 3 has"}));
}

}  // namespace
}  // namespace shardkit
