"""Runs mpi/mpi_benchmark under Open MPI and under MPICH."""

import argparse
import json
import os
import socket
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass

import mpi_report
from programs import PEERS, build, output_of, set_up

ROWS = ("barrier", *mpi_report.CALLS, "decoding", "round_trip", "memcpy")


@dataclass(frozen=True)
class Mpi:
    title: str
    package: str  # Of conda-forge.
    version: str
    launch: list[str]  # Arguments of mpirun.
    env: dict[str, str]


def mpis_for(route: str, ranks: int) -> list[Mpi]:
    binding = "core" if ranks <= len(os.sched_getaffinity(0)) else "none"
    settings = {"pml": "ob1", "btl": "self,sm"}
    mpich_env = {}
    if route == "tcp":
        settings |= {"btl": "self,tcp", "btl_tcp_if_include": "lo"}
    if route == "no-single-copy":
        # Neither falls back when the call is refused.
        settings["smsc"] = "^cma"
        mpich_env = {"MPIR_CVAR_CH4_CMA_ENABLE": "0", "UCX_TLS": "^cma"}
    open_mpi = Mpi(
        "Open MPI",
        "openmpi",
        "5.0.11",
        ["--allow-run-as-root", "--oversubscribe", "--bind-to", binding],
        {f"OMPI_MCA_{name}": value for name, value in settings.items()},
    )
    mpich = Mpi("MPICH", "mpich", "5.0.2", ["-bind-to", binding], mpich_env)
    # MPICH never yields, so it collapses where ranks share a core.
    if route == "tcp" or binding == "none":
        return [open_mpi]
    return [open_mpi, mpich]


def selected(args: argparse.Namespace) -> list[str]:
    return [row for row in ROWS if not args.only or row in args.only]


def compile_peer(prefix: str, output: str) -> None:
    command = [os.environ.get("CXX", "g++"), "-std=c++17", "-O2", "-shared"]
    command += ["-fPIC", "-DOMPI_SKIP_MPICXX", "-DMPICH_SKIP_MPICXX"]
    command += [f"-I{prefix}/include", str(PEERS / "mpi_peer.cc")]
    output_of([*command, f"-L{prefix}/lib", "-lmpi", "-o", output], {})


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def run_once(
    args: argparse.Namespace, mpi: Mpi, prefix: str, program: list[str]
) -> str:
    sizes = [
        str(size)
        for size, name in mpi_report.SIZES.items()
        if not args.sizes or name in args.sizes
    ]
    command = [f"{prefix}/bin/mpirun", *mpi.launch, "-n", str(args.ranks)]
    command += [*program, f"--turns={args.turns}"]
    command += [f"--only={','.join(selected(args))}"]
    command += [f"--sizes={','.join(sizes)}"]
    command += [f"--single_copy={args.route != 'no-single-copy'}"]
    env = {
        "LD_LIBRARY_PATH": f"{prefix}/lib",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(free_port()),
        "SHARDKIT_TRANSPORT": "tcp" if args.route == "tcp" else "auto",
    }
    return output_of(command, mpi.env | env)


def medians(output: str) -> mpi_report.Run:
    """Combines the lines that the rounds printed."""
    samples = defaultdict(list)
    for line in output.splitlines():
        if line.startswith("{"):
            figures = json.loads(line)
            samples[figures.pop("row"), figures.pop("bytes")].append(figures)
    return {
        cell: {
            name: statistics.median(figures[name] for figures in rounds)
            for name in rounds[0]
        }
        for cell, rounds in samples.items()
    }


def compare(args: argparse.Namespace) -> bool:
    """Returns False, having said why, if an MPI cannot be installed."""
    mpis = mpis_for(args.route, args.ranks)
    prefixes = [set_up("find_mpi", mpi.package, mpi.version) for mpi in mpis]
    if not all(prefixes):
        print("leaving MPI out", file=sys.stderr)
        return False
    program = build("benchmarks/mpi", "mpi_benchmark")
    outputs: dict[str, str] = defaultdict(str)
    with tempfile.TemporaryDirectory() as folder:
        for mpi, prefix in zip(mpis, prefixes, strict=True):
            compile_peer(prefix, f"{folder}/{mpi.package}.so")
        for number in range(1, args.rounds + 1):
            print(f"MPI: round {number} of {args.rounds}", file=sys.stderr)
            for mpi, prefix in zip(mpis, prefixes, strict=True):
                peer = f"--peer={folder}/{mpi.package}.so"
                outputs[f"{mpi.title} {mpi.version}"] += run_once(
                    args, mpi, prefix, [program, peer]
                )

    runs = {title: medians(output) for title, output in outputs.items()}
    judge = args.ranks == 2 and args.route == "shared"
    print(mpi_report.tables(runs, judge), end="\n\n", flush=True)
    if args.mpi_plot:
        args.mpi_plot.write_text(mpi_report.plot(runs, args.ranks))
    return True
