"""Recording and reading, against hooks that only read the clock, uftrace and LTTng."""

import argparse
import json
import os
import shlex
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import lttng
import timing
import workloads
from workloads import CLI, GCC_WITH_HOOKS

# A virtual machine hands memory back to its host some two seconds after it was freed.
COOLING_SECONDS = 4


@dataclass
class Program:
    build: Callable[[], str]
    arguments: list[str]
    """For about a second at the floor."""
    fewer: list[str]
    """For LTTng, whose traces are large."""


PROGRAMS = {
    "sqlite": Program(workloads.sqlite, ["100000"], ["20000"]),
    "lua": Program(workloads.lua, ["mix.lua", "50"], ["mix.lua", "10"]),
    "json": Program(lambda: workloads.json(["g++", "-finstrument-functions"]), ["1"], ["1"]),
    "zstd": Program(lambda: workloads.zstd(GCC_WITH_HOOKS), ["1", "2"], ["1", "1"]),
    "calls": Program(workloads.calls, ["5000000"], ["1000000"]),
}


def preloading(library: str, *settings: str) -> list[str]:
    return ["env", *settings, f"LD_PRELOAD={library}"]


def info_of(trace: str, folder: Path) -> Any:
    return json.loads(timing.run([CLI, "info", "--json", trace], folder))


def events(trace: str, folder: Path) -> int:
    info = info_of(trace, folder)
    if info["lost"]:
        raise SystemExit(f"{trace} lost {info['lost']} events")
    return int(info["events"])


def compare(ways: dict[str, list[str]], program: Sequence[str], rounds: int, folder: Path) -> timing.Times:
    """Each way's trace has the way's name, and is removed just before it is made again."""

    def prepare(name: str) -> None:
        shutil.rmtree(folder / name, ignore_errors=True)
        if name == "cold":
            time.sleep(COOLING_SECONDS)

    commands = {name: [*way, *program] for name, way in ways.items()}
    return timing.side_by_side(commands, rounds, folder, prepare=prepare)


def record(name: str, *options: str) -> dict[str, list[str]]:
    return {name: [CLI, "record", "-o", name, *options, "--"]}


def preload(name: str, *settings: str) -> dict[str, list[str]]:
    return {name: preloading(workloads.shim(), f"TRACER_OUTPUT={name}", *settings)}


def stand_in(name: str) -> dict[str, list[str]]:
    return {name: preloading(workloads.library(name))}


def recording(program: Sequence[str], rounds: int, peer_rounds: int, folder: Path) -> list[tuple[str, str]]:
    ways = stand_in("floor") | record("record") | preload("flight", "TRACER_BUFFER=4M") | preload("preload")
    ours = compare(ways | preload("paused", "TRACER_PAUSED=1") | stand_in("empty"), program, rounds, folder)
    cold = compare(stand_in("floor") | preload("cold"), program, peer_rounds, folder)
    uftrace = {"uftrace": ["uftrace", "record", "--no-libcall", "--no-event", "-d", "uftrace"]}
    peer = compare(record("record") | uftrace, program, peer_rounds, folder)
    readers = {
        "folded": [CLI, "export", "--format", "folded", "record"],
        "uftrace": ["uftrace", "dump", "--flame-graph", "-d", "uftrace"],
    }
    reading = timing.side_by_side(readers, peer_rounds, folder, same_output=False)
    count = events("record", folder)
    sizes = [timing.folder_bytes(folder / name) / count for name in ("record", "uftrace")]
    return [
        ("Events", f"{count / 1e6:.0f}M"),
        ("Floor", f"{ours.median('floor'):.2f} s"),
        ("`record`, to the floor", f"{ours.ratio('record', 'floor'):.2f}x"),
        ("`TRACER_BUFFER=4M`, to the floor", f"{ours.ratio('flight', 'floor'):.2f}x"),
        ("Plain preloading, to the floor", f"{ours.ratio('preload', 'floor'):.2f}x"),
        ("The same, in memory that has lain unused", f"{cold.ratio('cold', 'floor'):.2f}x"),
        ("Paused, to empty hooks", f"{ours.ratio('paused', 'empty'):.2f}x"),
        ("uftrace, to `record`", f"{peer.ratio('uftrace', 'record'):.1f}x"),
        ("Bytes per event; uftrace's", f"{sizes[0]:.2f}; {sizes[1]:.0f}"),
        ("Folded stacks", f"{reading.median('folded'):.2f} s"),
        ("`uftrace dump --flame-graph`, to that", f"{reading.ratio('uftrace', 'folded'):.0f}x"),
    ]


def against_lttng(program: Sequence[str], rounds: int, folder: Path) -> list[tuple[str, str]]:
    with lttng.session(folder / "session") as traced:
        times = compare(record("record") | {"lttng": traced}, program, rounds, folder)
    size = timing.folder_bytes(folder / "session/trace") / rounds / events("record", folder)
    shutil.rmtree(folder / "session")
    return [
        ("LTTng, to `record`", f"{times.ratio('lttng', 'record'):.1f}x"),
        ("LTTng's bytes per event", f"{size:.0f}"),
    ]


def all_cores_busy(rounds: int, folder: Path) -> None:
    cores = len(os.sched_getaffinity(0))
    one = shlex.join([workloads.sqlite(), *PROGRAMS["sqlite"].arguments])
    options = {"record": [], "dropping": ["--on-full", "drop"], "flight": ["--flight", "64M"]}
    ways = stand_in("floor")
    for name, given in options.items():
        ways |= record(name, *given)
    times = compare(ways, ["sh", "-c", f"{one} & " * cores + "wait"], rounds, folder)
    rows = []
    for name, given in options.items():
        info = info_of(name, folder)
        rows.append(
            [
                f"`{' '.join(['record', *given])}`",
                f"{times.ratio(name, 'floor'):.2f}x",
                f"{info['events'] / (info['events'] + info['lost']):.0%}",
                f"{info['collector_wait_ns'] / cores / (info['end_ns'] - info['start_ns']):.0%}",
            ]
        )
    timing.table([f"SQLite, {cores} times at once", "To the floor", "Events kept", "Time waited"], rows)


def fixed_cost(folder: Path) -> None:
    trivial = [workloads.calls(), "1"]
    times = timing.side_by_side({"alone": trivial, "record": [CLI, "record", "--", *trivial]}, 21, folder)
    added = times.median("record") - times.median("alone")
    print(f"\n`record` adds {added * 1e3:.1f} ms to a trivial program.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11, help="of our own modes")
    parser.add_argument("--peer-rounds", type=int, default=3, help="of uftrace and LTTng")
    parser.add_argument("--only", choices=[*PROGRAMS, "busy", "start"], help="one program or table")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # LTTng runs the programs as another user, who may not be able to reach the checkout.
        folder.chmod(0o755)
        shutil.copy(workloads.WORKLOADS / "mix.lua", folder)
        columns = {}
        for title, it in PROGRAMS.items():
            if options.only in (None, title):
                program = shutil.copy(it.build(), name)
                column = recording([program, *it.arguments], options.rounds, options.peer_rounds, folder)
                columns[title] = dict(
                    column + against_lttng([program, *it.fewer], options.peer_rounds, folder)
                )
        if columns:
            labels = next(iter(columns.values()))
            timing.table(
                ["", *columns], [[label, *(column[label] for column in columns.values())] for label in labels]
            )
        if options.only in (None, "busy"):
            all_cores_busy(options.rounds, folder)
        if options.only in (None, "start"):
            fixed_cost(folder)


if __name__ == "__main__":
    main()
