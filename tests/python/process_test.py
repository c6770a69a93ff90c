"""Launchers, signals, exits, and PyTorch's Gloo in the same process."""

import os
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta
from pathlib import Path

import pytest
import shardkit
import torch
import torch.distributed as dist
from ranks import on_ranks, run, run_script


def test_torchrun_with_shardkit_imported_first(tmp_path):
    output = run_script(
        tmp_path,
        """
import os, sys
sys.setdlopenflags(os.RTLD_NOW | os.RTLD_GLOBAL)
import shardkit
sys.setdlopenflags(os.RTLD_NOW)
assert "torch" not in sys.modules
import torch, torch.distributed as dist, shardkit.torch

dist.init_process_group("shardkit")
gloo = dist.new_group(backend="gloo")
total = torch.ones(100_000)
for group in [None, gloo] * 2:
    dist.all_reduce(total, group=group)
dist.destroy_process_group(gloo)
del gloo, group
# Exiting waits for this, though nobody destroys the group.
work = dist.all_reduce(total, async_op=True)
work.get_future().then(lambda done: print("has", done.value()[0].mean().item()))
""",
        *["-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"],
        *["--local-addr=127.0.0.1"],
        SHARDKIT_TRANSPORT="tcp",
    )
    assert output.count("32.0") == 2


def test_spawn_with_torch_imported_first(tmp_path):
    output = run_script(
        tmp_path,
        """
import os, torch, torch.distributed as dist, torch.multiprocessing as mp

def main(rank):
    store = f"file://{os.getcwd()}/store"
    dist.init_process_group("gloo", store, rank=rank, world_size=2)
    import shardkit.torch
    ours = dist.new_group(backend="shardkit")
    total = torch.ones(100_000)
    for group in [None, ours] * 2:
        dist.all_reduce(total, group=group)
    print("has", total.mean().item())
    dist.destroy_process_group()

if __name__ == "__main__":
    mp.spawn(main, nprocs=2)
""",
        SHARDKIT_TRANSPORT="tcp",
    )
    assert output.count("16.0") == 2


def wait_for(path):
    while not path.exists():
        time.sleep(0.01)


BLOCKED = {
    "blocking": dist.barrier,
    "started": lambda: dist.barrier(async_op=True).wait(),
    "queued": lambda: (dist.barrier(async_op=True), dist.barrier()),
    "receive": lambda: dist.recv(torch.ones(1), 1),
    "forming": lambda: dist.new_group([0, 1]),
}


def check_interrupt(rank, kind, folder):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if rank == 1:
        wait_for(folder / "interrupted")
        return
    # The timer's thread needs the GIL, so this shows that the call released it.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        BLOCKED[kind]()
    (folder / "interrupted").touch()


@pytest.mark.parametrize("kind", BLOCKED)
def test_ctrl_c_ends_a_blocked_call(kind, tmp_path):
    on_ranks(2, check_interrupt, kind, tmp_path)


def check_quiet_handler(rank, folder):
    if rank == 0:
        signal.signal(signal.SIGALRM, lambda *_: (folder / "handled").touch())
        signal.setitimer(signal.ITIMER_REAL, 0.1)
    else:
        wait_for(folder / "handled")
    dist.all_reduce(total := torch.ones(1))
    assert total.item() == 2


def test_a_handler_that_raises_nothing_lets_the_call_go_on(tmp_path):
    on_ranks(2, check_quiet_handler, tmp_path)


def check_lost_rank(rank):
    dist.barrier()
    if rank == 1:
        os._exit(0)
    with pytest.raises(shardkit.Error, match="rank 1") as caught:
        dist.all_reduce(torch.ones(1))
    assert caught.value.code == "UNAVAILABLE"


def test_a_lost_rank_is_an_exception():
    on_ranks(2, check_lost_rank)


def check_fork(rank):
    work = dist.barrier(async_op=True) if rank == 0 else None
    if (child := os.fork()) == 0:
        try:
            dist.barrier()
        except shardkit.Error:
            dist.destroy_process_group()
            os._exit(0)
        os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    (work or dist.barrier(async_op=True)).wait()


def test_a_forked_child_leaves_the_group_alone():
    on_ranks(2, check_fork)


def test_the_package_stands_alone(tmp_path):
    package = Path(shardkit.__file__).parent
    extension = next(package.glob("_native*.so"))
    exported = run(tmp_path, "nm", "-D", "--defined-only", "-j", extension)
    assert exported.split() == ["PyInit__native"]
    for file in (extension, package / "bin/shardkit"):
        for line in run(tmp_path, "ldd", file).splitlines():
            system = (
                "libc.",
                "libm.",
                "libgcc_s.",
                "libstdc++.",
                "linux-",
                "/lib",
            )
            assert line.strip().startswith(system) or f"=> {package}/" in line


def test_the_command(tmp_path):
    command = Path(sys.executable).with_name("shardkit")
    assert "shardkit" in run(tmp_path, command, "--version")
    status = run(
        tmp_path,
        command,
        "launch",
        "--ranks=1",
        "--",
        "grep",
        "SigIgn",
        "/proc/self/status",
    )
    assert not int(status.split()[-1], 16) & 1 << (signal.SIGPIPE - 1)


def check_failing_with_a_send_under_way(rank):
    if rank == 1:
        with pytest.raises(shardkit.Error, match="under way, after KeyError"):
            dist.barrier()
        return
    with pytest.raises(KeyError):
        try:
            dist.isend(torch.ones(1), 1)
            raise KeyError
        finally:
            dist.destroy_process_group()


def test_an_exception_does_not_wait_for_started_calls():
    on_ranks(2, check_failing_with_a_send_under_way)


def test_an_exit_does_not_wait_for_a_call_that_nobody_joins(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import sys, torch, torch.distributed as dist, shardkit.torch
dist.init_process_group("shardkit")
if dist.get_rank() == 0:
    dist.isend(torch.ones(1), 1)
    sys.exit(0)
try:
    dist.barrier()
except shardkit.Error as error:
    print(error)
""")
    command = Path(sys.executable).with_name("shardkit")
    output = run(
        tmp_path, command, "launch", "--ranks=2", "--", sys.executable, script
    )
    assert "left with a call still under way" in output


def check_errors_of_a_subgroup(rank):
    group = dist.new_group([1, 2])
    if rank == 0:
        return
    for started in (False, True):
        with pytest.raises(ValueError, match=r"the job's ranks \[1, 2\]"):
            dist.all_reduce(
                torch.ones(rank), group=group, async_op=started
            ).wait()
    with pytest.warns(match="keeps the timeout"):
        group.set_timeout(timedelta(seconds=1))


def test_the_errors_of_a_subgroup_name_its_members():
    on_ranks(3, check_errors_of_a_subgroup)


def labelled_calls(rank):
    tensor = torch.ones(2)
    with (
        shardkit.torch.label("ab"[rank]),
        pytest.raises(ValueError, match="label"),
    ):
        dist.all_reduce(tensor, async_op=True).wait()
    with shardkit.torch.label("same"):
        dist.all_reduce(tensor)
        (dist.recv if rank else dist.send)(tensor, 1 - rank, tag=7)
    dist.all_reduce(tensor)
    assert tensor.tolist() == [4, 4]


def test_labels_join_the_agreement():
    on_ranks(2, labelled_calls)


def crossed_groups(rank):
    groups = [dist.new_group([1, 2], group_desc=name) for name in ("tp", "dp")]
    store = dist.group.WORLD.get_group_store()
    if rank == 0:
        command = [sys.executable, "-m", "shardkit", "calls"]
        deadline, report = time.monotonic() + 40, ""
        while "cycle" not in report and time.monotonic() < deadline:
            report = subprocess.run(
                command, capture_output=True, text=True, check=False
            ).stdout
        store.set("seen", "")
        assert 'rank 2 is in Barrier, call 1 of the group "dp", and' in report
        return
    first = dist.barrier(groups[rank - 1], async_op=True)
    waiting = threading.Thread(target=first.wait)
    waiting.start()
    store.wait(["seen"])
    dist.barrier(groups[2 - rank])
    waiting.join()


def test_the_records_follow_waits_across_groups():
    on_ranks(3, crossed_groups)
