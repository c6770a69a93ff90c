"""Runs a function, or a script, on several ranks."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

LIMIT = 120

# Importing these takes seconds, so it is done once, and each rank is a fork.
_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(
    ["shardkit.torch", "torch.distributed.fsdp", "torch._dynamo", "pytest"]
)


def free_address():
    # Linux gives ports from 32768 to other sockets, which could take it.
    for port in range(20_000 + os.getpid() % 10_000, 32_768):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return f"127.0.0.1:{port}"
    raise OSError("no port is free")


def _rank_main(function, arguments, backend, folder, rank, size):
    with open(f"{folder}/{rank}.log", "w") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    import shardkit.torch  # noqa: F401
    import torch
    import torch.distributed as dist

    torch.set_num_threads(1)
    dist.init_process_group(
        backend,
        init_method=f"file://{folder}/store",
        rank=rank,
        world_size=size,
        timeout=timedelta(seconds=LIMIT / 2),
    )
    function(rank, *arguments)
    if dist.is_initialized():
        dist.destroy_process_group()


def on_ranks(size, function, *arguments, backend="shardkit"):
    """Calls function(rank, *arguments) in each process of a new job."""
    with tempfile.TemporaryDirectory() as folder:
        ranks = [
            _context.Process(
                target=_rank_main,
                args=(function, arguments, backend, folder, rank, size),
            )
            for rank in range(size)
        ]
        for process in ranks:
            process.start()
        deadline = time.monotonic() + LIMIT
        for process in ranks:
            process.join(deadline - time.monotonic())
            if process.is_alive():
                process.kill()
                process.join()
        logs = "".join(
            f"--- rank {log.stem}\n{log.read_text()}"
            for log in sorted(Path(folder).glob("*.log"))
        )
        assert [process.exitcode for process in ranks] == [0] * size, logs


def run(folder, *command, **environment):
    """Returns the output of a command that must succeed."""
    log = folder / "output.log"
    with log.open("w") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {"OMP_NUM_THREADS": "1"} | environment,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        process.wait(LIMIT)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert process.returncode == 0, log.read_text()
    return log.read_text()


def run_script(folder, source, *launcher, **environment):
    script = folder / "script.py"
    script.write_text(source)
    return run(folder, sys.executable, *launcher, script, **environment)
