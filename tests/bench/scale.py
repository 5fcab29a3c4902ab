"""Every command on traces that are very large in one way each, and on a tenth of that."""

import argparse
import re
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import timing
import viewer
import workloads
from workloads import CLI


@dataclass
class Shape:
    program: Callable[[int], list[str]]
    size: int
    function: str
    """One that is called often."""
    more_commands: tuple[str, ...] = ()
    record_options: str = ""
    """With any, only the commands that read are run."""


# Patterns of each kind, other styles of names, ties that names decide, and output that has every name.
FOR_MANY_NAMES = (
    "report --focus Handler12::run",
    "report --hide Handler1*::run",
    "report --hide Handler12<*>::run(*)",
    "report --hide templates.cpp",
    "report --hide Handlr12::run",
    "report --names full",
    "report --names raw",
    "report --sort calls",
    "report --sort name",
    "report --all",
    "report --csv",
    "tree --all",
    "tree --callers Handler12::run",
    "flamegraph --weight calls",
    "stack --json",
    "slowest Handler12::run --json",
    "diff tracer.data again",
    "diff tracer.data again --weight calls --fail-above 10% -o diff.svg",
    "diff tracer.data again --json",
    "replay --depth 5",
    "replay --json",
    "export --format perfetto --depth 5",
)

SHAPES = {
    "events": Shape(lambda rows: [workloads.sqlite(), str(rows)], 920_000, "sqlite3_step"),
    "threads": Shape(lambda count: [workloads.of_tests("churn"), str(count), "3"], 100_000, "worker"),
    "functions": Shape(lambda count: [workloads.templates(count)], 500_000, "run", FOR_MANY_NAMES),
    "depth": Shape(lambda depth: [workloads.of_tests("recurse"), str(depth)], 100_000, "down"),
    "values": Shape(
        lambda calls: [workloads.values(), "numbers", str(calls)],
        20_000_000,
        "numbers",
        ("report --by fd", "report --by request", "report --where size>4000"),
        "--probe numbers",
    ),
    "waits": Shape(
        # On one core, since waking another takes a virtual machine ten times as long.
        lambda jobs: ["taskset", "-c", "0", workloads.handoffs(), str(jobs)],
        1_000_000,
        "submit",
        ("report --locks", "slowest --flows", "export --format parquet --table waits"),
        "--locks",
    ),
    "samples": Shape(
        lambda rows: [workloads.sqlite(["gcc"]), str(rows)],
        12_000_000,
        "sqlite3_step",
        ("flamegraph --weight cpu", "report --inlines", "diff tracer.data tracer.data --weight cpu"),
        "--patch --budget 5% --sample=10000",
    ),
}

# FUNCTION and PROGRAM stand for the shape's. Those that make a trace come before those that read it.
COMMANDS = [
    "record -- PROGRAM",
    "record -o again -- PROGRAM",
    "record -o flight --flight 256M -- PROGRAM",
    "record -o throttled --throttle -- PROGRAM",
    "snapshot undrained -o copy",
    "info",
    "info --json",
    "report",
    "report --json",
    "report --hide FUNCTION",
    "report --focus FUNCTION",
    "tree",
    "tree --json",
    "tree --depth 100000",
    "tree --depth 100000 --callers FUNCTION",
    "flamegraph",
    "flamegraph --per-thread",
    "flamegraph --reverse",
    "flamegraph --chart",
    "flamegraph --depth 100000",
    "flamegraph --depth 100000 --reverse",
    "flamegraph --depth 100000 --chart",
    "stack",
    "slowest FUNCTION",
    "diff tracer.data tracer.data",
    "replay",
    "view",
    "export --format folded",
    "export --format pprof",
    "export --format pprof --depth 10000",
    "export --format perfetto",
    "export --format chrome",
    "export --format parquet",
    "export --format ctf -o ctf",
    "import ctf -o imported",
]


def first_picture(folder: Path) -> timing.Cost:
    start = time.perf_counter()
    with viewer.started(folder) as (address, pid):
        viewer.ask_for_first_picture(address)
        return timing.Cost(time.perf_counter() - start, timing.peak_so_far(pid))


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(shape: Shape, size: int, commands: list[str]) -> list[tuple[timing.Cost, float]]:
    """Returns the cost of each command, and its CPU time, which depends less on load."""
    program, costs = shape.program(size), []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if any("undrained" in command for command in commands):
            preloading = ["env", "TRACER_OUTPUT=undrained", f"LD_PRELOAD={workloads.shim()}"]
            timing.run([*preloading, *program], folder)
        for command in commands:
            stand_ins = {"PROGRAM": program, "FUNCTION": [shape.function]}
            words = [word for given in command.split() for word in stand_ins.get(given, [given])]
            cpu_before = children_cpu_seconds()
            cost = first_picture(folder) if command == "view" else timing.cost([CLI, *words], folder)
            costs.append((cost, children_cpu_seconds() - cpu_before))
            print(f"{size:,}: {command}: {shown(*costs[-1])}", file=sys.stderr, flush=True)
    return costs


def shown(cost: timing.Cost, cpu_seconds: float) -> str:
    return f"{cost.seconds:.2f} s ({cpu_seconds:.2f} s of CPU), {cost.megabytes:.0f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(SHAPES), help="one kind of trace")
    parser.add_argument("--commands", default="", metavar="REGEX", help="those to run, besides `record`")
    options = parser.parse_args()
    for title, shape in SHAPES.items():
        if options.only in (None, title):
            recording, others = COMMANDS[:2], COMMANDS[2:]
            if shape.record_options:
                recording = [f"record {shape.record_options} -- PROGRAM"]
                others = COMMANDS[COMMANDS.index("info") :]
            wanted = [it for it in (*others, *shape.more_commands) if re.search(options.commands, it)]
            commands = recording + wanted
            small, large = (measure(shape, size, commands) for size in (shape.size // 10, shape.size))
            rows = [
                [f"`{command}`", shown(*tenth), shown(*whole), f"{whole[0].seconds / tenth[0].seconds:.0f}x"]
                for command, tenth, whole in zip(commands, small, large, strict=True)
            ]
            timing.table([title, "A tenth", "In full", "Time, to the tenth's"], rows)


if __name__ == "__main__":
    main()
