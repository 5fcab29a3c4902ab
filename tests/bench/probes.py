"""The cost of a probe's hit, and of --sched on SQLite."""

import argparse
import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import timing
import workloads
from workloads import CLI, ROOT

CALLS = 50_000


def measure(commands: dict[str, list[str]], rounds: int, folder: Path) -> timing.Times:
    def remove_trace(name: str) -> None:
        shutil.rmtree(folder / name, ignore_errors=True)

    times = timing.side_by_side(commands, rounds, folder, prepare=remove_trace)
    for name in commands:
        info = json.loads(timing.run([CLI, "info", "--json", name], folder))
        if info["lost"] or info["lost_kernel_records"]:
            raise SystemExit(f"{name} lost events")
    return times


def record(name: str, options: list[str], program: list[str]) -> list[str]:
    return [CLI, "record", "-o", name, *options, "--", *program]


def hits(rounds: int, folder: Path) -> None:
    program = workloads.build("probed", ["gcc"], [ROOT / "tests/programs/probed.c"], ["-pthread"])
    rows = []
    for method in ("uprobes", "breakpoints"):
        options = ["--probe", "middle", "--probe-method", method]
        commands = {
            name: record(name, options, [program, "busy", str(calls)])
            for name, calls in (("one", 1), ("many", CALLS + 1))
        }
        if subprocess.run(commands["one"], cwd=folder, capture_output=True, check=False).returncode != 0:
            rows.append([method, "not permitted", ""])
            continue
        times = measure(commands, rounds, folder)
        events = json.loads(timing.run([CLI, "info", "--json", "many"], folder))["events"]
        if events != 2 * (CALLS + 1):
            raise SystemExit(f"{method} gave {events} events")
        each = (times.median("many") - times.median("one")) / (2 * CALLS)
        rows.append([method, f"{each * 1e6:.1f} us", f"{times.median('one') * 1e3:.0f} ms"])
    timing.table(["Method", "A hit", "A run with one call"], rows)


def switches(rounds: int, folder: Path) -> None:
    program = [workloads.sqlite(), "100000"]
    ways = {"record": [], "sched": ["--sched"]}
    times = measure({name: record(name, options, program) for name, options in ways.items()}, rounds, folder)
    rows = [[name, f"{times.median(name):.3f} s", f"{times.ratio(name, 'record'):.3f}"] for name in ways]
    timing.table(["SQLite", "Time", "Against record"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        hits(min(rounds, 5), Path(folder))
        switches(rounds, Path(folder))


if __name__ == "__main__":
    main()
