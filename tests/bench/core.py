"""Recording and reading, against hooks that only read the clock, uftrace and LTTng."""

import argparse
import json
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import lttng
import timing
import workloads
from workloads import CLI


def preloading(library: str, *settings: str) -> list[str]:
    return ["env", *settings, f"LD_PRELOAD={library}"]


def events(trace: str, folder: Path) -> int:
    info = json.loads(timing.run([CLI, "info", "--json", trace], folder))
    if info["lost"]:
        raise SystemExit(f"{trace} lost {info['lost']} events")
    return int(info["events"])


def compare(
    commands: dict[str, list[str]], traces: dict[str, str], rounds: int, folder: Path
) -> timing.Times:
    def remove_trace(name: str) -> None:
        shutil.rmtree(folder / traces.get(name, "other"), ignore_errors=True)

    return timing.side_by_side(commands, rounds, folder, prepare=remove_trace)


def recording(program: Sequence[str], rounds: int, peer_rounds: int, folder: Path) -> list[tuple[str, str]]:
    shim, floor = workloads.shim(), preloading(workloads.library("floor"))
    ways = {
        "floor": floor,
        "record": [CLI, "record", "-o", "ours", "--"],
        "flight": preloading(shim, "TRACER_OUTPUT=other", "TRACER_BUFFER=4M"),
        "preload": preloading(shim, "TRACER_OUTPUT=other"),
        "paused": preloading(shim, "TRACER_OUTPUT=other", "TRACER_PAUSED=1"),
        "empty": preloading(workloads.library("empty")),
    }
    traces = {"record": "ours", "uftrace": "theirs"}
    ours = compare({name: [*way, *program] for name, way in ways.items()}, traces, rounds, folder)
    ways = {
        "record": ways["record"],
        "uftrace": ["uftrace", "record", "--no-libcall", "--no-event", "-d", "theirs"],
    }
    peer = compare({name: [*way, *program] for name, way in ways.items()}, traces, peer_rounds, folder)
    readers = {
        "folded": [CLI, "export", "--format", "folded", "ours"],
        "uftrace": ["uftrace", "dump", "--flame-graph", "-d", "theirs"],
    }
    reading = timing.side_by_side(readers, peer_rounds, folder, same_output=False)
    count = events("ours", folder)
    sizes = [timing.folder_bytes(folder / name) / count for name in ("ours", "theirs")]
    return [
        ("Events", f"{count / 1e6:.0f}M"),
        ("Floor", f"{ours.median('floor'):.2f} s"),
        ("`record`, to the floor", f"{ours.ratio('record', 'floor'):.2f}x"),
        ("`TRACER_BUFFER=4M`, to the floor", f"{ours.ratio('flight', 'floor'):.2f}x"),
        ("Plain preloading, to the floor", f"{ours.ratio('preload', 'floor'):.2f}x"),
        ("Paused, to empty hooks", f"{ours.ratio('paused', 'empty'):.2f}x"),
        ("uftrace, to `record`", f"{peer.ratio('uftrace', 'record'):.1f}x"),
        ("Bytes per event; uftrace's", f"{sizes[0]:.2f}; {sizes[1]:.0f}"),
        ("Folded stacks", f"{reading.median('folded'):.2f} s"),
        ("`uftrace dump --flame-graph`, to that", f"{reading.ratio('uftrace', 'folded'):.0f}x"),
    ]


def against_lttng(program: Sequence[str], rounds: int, folder: Path) -> list[tuple[str, str]]:
    """At a fifth of the size, since LTTng's traces are large."""
    smaller = [*program[:-1], str(int(program[-1]) // 5)]
    with lttng.session(folder / "lttng") as traced:
        commands = {"record": [CLI, "record", "-o", "ours", "--", *smaller], "lttng": [*traced, *smaller]}
        times = compare(commands, {"record": "ours"}, rounds, folder)
    size = timing.folder_bytes(folder / "lttng/trace") / rounds / events("ours", folder)
    shutil.rmtree(folder / "lttng")
    return [
        ("LTTng, to `record`", f"{times.ratio('lttng', 'record'):.1f}x"),
        ("LTTng's bytes per event", f"{size:.0f}"),
    ]


def memory(folder: Path) -> None:
    rows = []
    for size in ("100000", "1000000"):
        commands = [["record", "--", workloads.sqlite(), size], ["report"], ["flamegraph"]]
        peaks = [f"{timing.peak_megabytes([CLI, *command], folder):.0f} MB" for command in commands]
        rows.append([f"`sqlite {size}`, {events('tracer.data', folder) / 1e6:.0f}M events", *peaks])
    timing.table(["Peak memory", "`record`", "`report`", "`flamegraph`"], rows)


def fixed_cost(folder: Path) -> None:
    trivial = [workloads.calls(), "1"]
    times = timing.side_by_side({"alone": trivial, "record": [CLI, "record", "--", *trivial]}, 21, folder)
    added = times.median("record") - times.median("alone")
    print(f"\n`record` adds {added * 1e3:.1f} ms to a trivial program.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11, help="of our own modes")
    parser.add_argument("--peer-rounds", type=int, default=3, help="of uftrace and LTTng")
    parser.add_argument(
        "--only", choices=["calls", "sqlite", "lua", "costs"], help="one program, or memory and start-up"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # LTTng runs the programs as another user, who may not be able to reach the checkout.
        folder.chmod(0o755)
        shutil.copy(workloads.WORKLOADS / "mix.lua", folder)
        programs = {
            "calls": (workloads.calls, ["5000000"]),
            "sqlite": (workloads.sqlite, ["100000"]),
            "lua": (workloads.lua, ["mix.lua", "100"]),
        }
        columns = {}
        for title, (build, arguments) in programs.items():
            if options.only in (None, title):
                program = [shutil.copy(build(), name), *arguments]
                column = recording(program, options.rounds, options.peer_rounds, folder)
                columns[f"`{title} {arguments[-1]}`"] = dict(
                    column + against_lttng(program, options.peer_rounds, folder)
                )
        if columns:
            labels = next(iter(columns.values()))
            timing.table(
                ["", *columns], [[label, *(column[label] for column in columns.values())] for label in labels]
            )
        if options.only in (None, "costs"):
            memory(folder)
            fixed_cost(folder)


if __name__ == "__main__":
    main()
