"""Exports, the import of an LTTng trace against babeltrace2, and the cost of `record --lttng`."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import lttng
import timing
import workloads
from workloads import CLI

FORMATS = ["ctf", "perfetto", "chrome", "parquet", "pprof"]


def count_events(trace: str, folder: Path) -> int:
    return int(json.loads(timing.run([CLI, "info", "--json", trace], folder))["events"])


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)


def exports(program: list[str], rounds: int, folder: Path) -> None:
    timing.run([CLI, "record", "--", *program], folder)
    events = count_events("tracer.data", folder)
    commands = {name: [CLI, "export", "--format", name, "-o", "out"] for name in FORMATS}
    output = folder / "out"
    times = timing.side_by_side(commands, rounds, folder, prepare=lambda _: remove(output))
    rows = []
    for name, command in commands.items():
        remove(output)
        peak = timing.cost(command, folder).megabytes
        size = timing.folder_bytes(output) if output.is_dir() else output.stat().st_size
        rate = events / times.median(name) / 1e6
        rows.append([f"`{name}`", f"{rate:.1f}M", f"{size / events:.2f}", f"{peak:.0f} MB"])
    timing.table(
        [f"Export of {events / 1e6:.1f}M events", "Events a second", "Bytes per event", "Peak memory"], rows
    )


def importing(program: list[str], rounds: int, folder: Path) -> None:
    with lttng.session(folder / "lttng") as traced:
        timing.run([*traced, *program], folder)
    commands = {
        "import": [CLI, "import", "lttng/trace", "-o", "imported"],
        "printing": ["sh", "-c", "babeltrace2 lttng/trace >/dev/null"],
        "decoding": ["babeltrace2", "--output-format=dummy", "lttng/trace"],
    }
    times = timing.side_by_side(commands, rounds, folder)
    events = count_events("imported", folder)
    rows = [
        ["Events a second", f"{events / times.median('import') / 1e6:.1f}M"],
        ["babeltrace2 printing to /dev/null, to that", f"{times.ratio('printing', 'import'):.0f}x"],
        ["babeltrace2 only decoding, to that", f"{times.ratio('decoding', 'import'):.1f}x"],
        ["Peak memory", f"{timing.cost(commands['import'], folder).megabytes:.0f} MB"],
    ]
    timing.table([f"Import of {events / 1e6:.1f}M events", ""], rows)


def forwarding(program: list[str], rounds: int, folder: Path) -> None:
    cli = str(shutil.copy(CLI, folder))
    handlers = shutil.copy(workloads.library("handlers"), folder)
    with lttng.session(folder / "both") as traced:
        record = [*traced[:-1], f"HOME={folder}/both", cli, "record", "-o", "both/ours"]
        with_handlers = [*traced[:-1], f"LD_PRELOAD={handlers}", *record[len(traced) - 1 :]]
        commands = {
            "`record`": [*record, "--", *program],
            "LTTng alone": [*traced, *program],
            "`record --lttng`": [*record, "--lttng", "--", *program],
            "The same, if the program can handle signals": [*with_handlers, "--lttng", "--", *program],
        }
        times = timing.side_by_side(commands, rounds, folder)
    events = count_events("both/ours", folder)
    rows = [[name, f"{times.median(name) / events * 1e9:.0f} ns"] for name in commands]
    timing.table([f"Recording {events / 1e6:.1f}M events", "Run time per event"], rows)


def main() -> None:
    parts = {"export": (exports, "10000"), "import": (importing, "2000"), "forward": (forwarding, "2000")}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=list(parts))
    options = parser.parse_args()
    for name, (measure, size) in parts.items():
        if options.only in (None, name):
            with tempfile.TemporaryDirectory() as path:
                # LTTng runs the program as another user, who may not be able to reach the checkout.
                Path(path).chmod(0o755)
                measure([shutil.copy(workloads.sqlite(), path), size], options.rounds, Path(path))


if __name__ == "__main__":
    main()
