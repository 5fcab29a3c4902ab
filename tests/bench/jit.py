"""What it costs to register generated code, to trace it, and to look its stack maps up."""

import argparse
import shutil
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path

import timing
import workloads
from workloads import CLI, ROOT, WORKLOADS

INCLUDE = f"-I{ROOT / 'c-shim/include'}"
CYCLES = 1_000_000


def remove_trace(folder: Path) -> None:
    shutil.rmtree(folder / "tracer.data", ignore_errors=True)


def medians(command: Sequence[str], rounds: int, folder: Path) -> list[float]:
    """Of each of the numbers that a program prints."""
    runs = []
    for _ in range(rounds):
        remove_trace(folder)
        runs.append([int(word) for word in timing.run(command, folder).split()])
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def registering(rounds: int, folder: Path) -> None:
    program = workloads.build("jit_cycles", ["gcc"], [WORKLOADS / "jit_cycles.c"], [INCLUDE])
    preload = ["env", f"LD_PRELOAD={workloads.shim()}"]
    ways = [
        ("No shim", [], 1000),
        ("Preloaded, 4M buffer", [*preload, "TRACER_BUFFER=4M"], 1000),
        ("Preloaded", preload, 1000),
        ("Preloaded", preload, 90_000),
        ("`record`", [CLI, "record", "-q", "--"], 1000),
    ]
    rows = []
    for name, way, live in ways:
        mean, slow, free, kilobytes = medians([*way, program, str(CYCLES), str(live)], rounds, folder)
        *_, earlier = medians([*way, program, str(CYCLES // 5), str(live)], 1, folder)
        times = [f"{ns / 1000:.2f} µs" for ns in (mean, slow, free)]
        rows.append([name, f"{live:,}", *times, f"{earlier / 1024:.1f} MiB", f"{kilobytes / 1024:.1f} MiB"])
    headings = ["", "Live ranges", "Register", "99th percentile", "Free", "Memory at 200,000", "At 1,000,000"]
    timing.table(headings, rows)


def tracing(rounds: int, folder: Path) -> None:
    """The same IR as a native program and under lli, less the time that each takes to start."""
    compiler = ["clang-19", "-finstrument-functions"]
    native = workloads.calls(compiler)
    ir = workloads.build("calls.ll", compiler, [WORKLOADS / "calls.c"], ["-S", "-emit-llvm"])
    floor, record = ["env", f"LD_PRELOAD={workloads.library('floor')}"], [CLI, "record", "--jit", "--"]
    rows = []
    for name, program in [("Native", [native]), ("`lli`", ["lli-19", ir])]:
        ways = {"floor": floor, "record": record}
        commands = {f"{way} {n}": [*ways[way], *program, n] for way in ways for n in ("1", "5000000")}
        times = timing.side_by_side(commands, rounds, folder, False, lambda _: remove_trace(folder))
        least, ours = (times.median(f"{way} 5000000") - times.median(f"{way} 1") for way in ways)
        rows.append([name, f"{least:.2f} s", f"{ours:.2f} s", f"{ours / least:.2f}x"])
    timing.table(["50M events", "Hooks that only read the clock", "`record --jit`", "Ratio"], rows)


def looking_up(rounds: int, folder: Path) -> None:
    source = WORKLOADS / "stackmap_lookups.c"
    program = workloads.build("stackmap_lookups", ["gcc"], [source], [INCLUDE, workloads.shim()])
    rows = []
    for functions in (100, 100_000):
        times = medians([program, str(functions)], rounds, folder)
        rows.append([f"{functions * 10:,}", *(f"{ns / 1000:.2f} µs" for ns in times)])
    timing.table(["Records", "Indexing, for each", "`tracer_stackmap_find`"], rows)


def main() -> None:
    parts = {"registering": registering, "tracing": tracing, "looking-up": looking_up}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for name, part in parts.items():
            if arguments.only in (None, name):
                part(arguments.rounds, Path(folder))


if __name__ == "__main__":
    main()
