"""`view` and `slowest` on a trace of a billion events."""

import argparse
import json
import random
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timing
import workloads
from workloads import CLI

# Loopback needs no proxy, whatever the environment says.
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def ask(address: str, question: str) -> tuple[Any, float]:
    """Returns the answer, and the milliseconds that it took."""
    start = time.perf_counter()
    with DIRECT.open(f"{address}api/{question}") as response:
        body = response.read()
    return json.loads(body), (time.perf_counter() - start) * 1e3


def spread(milliseconds: list[float]) -> str:
    return f"{statistics.median(milliseconds):.0f} ms; {max(milliseconds):.0f} ms"


@contextmanager
def started(folder: Path) -> Iterator[tuple[str, int]]:
    """Yields the viewer's address and process id."""
    with subprocess.Popen(
        [CLI, "view"], cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as viewer:
        try:
            assert viewer.stdout
            yield viewer.stdout.readline().strip(), viewer.pid
        finally:
            viewer.terminate()


def ask_for_first_picture(address: str, partial: str = "false") -> Any:
    """Returns what the viewer says of the trace. The page asks for partial answers until all is read."""
    trace, _ = ask(address, f"trace?partial={partial}")
    ask(address, f"timeline?cells=900&threads=0&partial={partial}")
    ask(address, f"profile?partial={partial}")
    if trace["has_links"]:
        ask(address, "links?cells=900")
    return trace


def stepping(address: str, trace: Any) -> list[float]:
    """The milliseconds to find the next call of a frequent function, from all over the trace."""
    names = ask(address, "profile?search=sqlite3_step")[0]["names"]
    function = next(key for key, name in names.items() if name == "sqlite3_step")
    times = range(trace["start_ns"], trace["end_ns"], (trace["end_ns"] - trace["start_ns"]) // 50)
    return [ask(address, f"call?function={function}&step=next&from={start}")[1] for start in times]


def viewing(folder: Path) -> list[list[str]]:
    start = time.perf_counter()
    with started(folder) as (address, pid):
        trace = ask_for_first_picture(address, partial="true")
        first_picture = time.perf_counter() - start
        while trace["read"] < 1:
            trace = ask_for_first_picture(address, partial="true")
        last_picture = time.perf_counter() - start

        chance, whole = random.Random(1), trace["end_ns"] - trace["start_ns"]
        timelines, profiles = [], []
        for _ in range(200):
            width = int(whole * 10 ** chance.uniform(-7, 0))
            left = trace["start_ns"] + chance.randint(0, whole - width)
            timelines.append(ask(address, f"timeline?from={left}&to={left + width}&cells=900")[1])
            profiles.append(ask(address, f"profile?from={left}&to={left + width}")[1])
        steps = stepping(address, trace)
        peak = timing.peak_so_far(pid)
    return [
        ["Events", f"{trace['events'] / 1e6:,.0f}M"],
        ["From starting `view` to the answers for the first picture", f"{first_picture:.1f} s"],
        ["And to those for the whole trace", f"{last_picture:.1f} s"],
        ["Timeline of 200 random zooms: median; slowest", spread(timelines)],
        ["Flamegraph and table of the same ranges", spread(profiles)],
        ["A step to a function's next call", spread(steps)],
        ["Peak memory", f"{peak:.0f} MB"],
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default="1270000", help="for SQLite to insert")
    parser.add_argument("--rounds", type=int, default=3, help="of report and slowest")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        timing.run([CLI, "record", "--", workloads.sqlite(), options.rows], folder)
        rows = viewing(folder)
        functions = ["sqlite3_step", "main"]
        commands = {"report": [CLI, "report"]} | {it: [CLI, "slowest", it] for it in functions}
        times = timing.side_by_side(commands, options.rounds, folder, same_output=False)
        rows.append(["`report`", f"{times.median('report'):.1f} s"])
        rows += [[f"`slowest {it}`, to that", f"{times.ratio(it, 'report'):.2f}x"] for it in functions]
        timing.table(["", f"`sqlite {options.rows}`"], rows)


if __name__ == "__main__":
    main()
