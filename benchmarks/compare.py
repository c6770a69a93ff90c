"""Times Shardkit beside MPI and PyTorch, and prints Markdown tables.

Open MPI, MPICH and PyTorch are installed from conda-forge; SHARDKIT_PYTHON may
name a Python that has PyTorch. Machines are noisy, so the programs alternate
for several rounds and each figure is the median of its rounds. Exits with 0
whether or not the targets are met.
"""

import argparse
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import mpi_report
import versus_mpi
import versus_pytorch


def some_of(choices: Iterable[str]) -> Callable[[str], list[str]]:
    known = list(dict.fromkeys(choices))

    def parse(text: str) -> list[str]:
        names = [name for name in text.split(",") if name]
        for name in names:
            if name not in known:
                expected = ", ".join(known)
                raise argparse.ArgumentTypeError(
                    f"got {name}; expected some of {expected}"
                )
        return names

    return parse


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"got {text}; expected at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="benchmarks/compare", description=__doc__
    )
    parser.add_argument(
        "--against", choices=("mpi", "pytorch"), help="one peer, not both"
    )
    parser.add_argument("--ranks", type=int, choices=(2, 4), default=2)
    parser.add_argument("--rounds", type=positive, default=3)
    parser.add_argument(
        "--only",
        type=some_of([*versus_mpi.ROWS, *versus_pytorch.WORKLOADS]),
        help="rows and workloads, separated by commas",
    )

    mpi = parser.add_argument_group("against MPI")
    mpi.add_argument("--turns", type=positive, default=9)
    mpi.add_argument(
        "--sizes",
        type=some_of(mpi_report.SIZES.values()),
        help=f"some of {','.join(mpi_report.SIZES.values())}",
    )
    mpi.add_argument(
        "--route",
        choices=("shared", "no-single-copy", "tcp"),
        default="shared",
        help="for both sides: shared memory, the same with process_vm_readv "
        "forbidden, or TCP (against Open MPI alone)",
    )
    mpi.add_argument(
        "--mpi-plot", type=Path, help="where to draw the ratios, as SVG"
    )

    pytorch = parser.add_argument_group("against PyTorch")
    pytorch.add_argument("--reps", type=positive, default=7)
    pytorch.add_argument(
        "--plot", type=Path, help="where to draw the times, as SVG"
    )
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    compared = False
    if args.against != "pytorch" and versus_mpi.selected(args):
        compared = versus_mpi.compare(args)
    if args.against != "mpi" and versus_pytorch.selected(args):
        versus_pytorch.compare(args)
    elif not compared:
        sys.exit("nothing was compared")


if __name__ == "__main__":
    main()
