"""The cost of a probed call by each method and by uftrace, of probes in redis, and of --sched on SQLite."""

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

import attach
import timing
import workloads
from workloads import CLI

# How many calls each way is timed over.
WAYS = {"patch": 10_000_000, "uprobes": 50_000, "breakpoints": 50_000, "uftrace": 2_000_000}
UFTRACE_ARGUMENTS = {
    "numbers": ["-A", "numbers@arg1/i32,arg2/i32,arg3/i32", "-R", "numbers@retval/i32"],
    "text": ["-A", "text@arg1/s", "-R", "text@retval/i32"],
}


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


def cost_of_call(way: str, function: str, rounds: int, folder: Path) -> tuple[float, float] | None:
    """The seconds that a call adds to the run, and its bytes on disk. None if the system refuses."""
    program, calls = workloads.values(), WAYS[way]

    def command(name: str, count: int) -> list[str]:
        arguments = [program, function, str(count)]
        if way == "uftrace":
            options = ["-d", name, "--no-libcall", "-P", function, *UFTRACE_ARGUMENTS[function]]
            return ["uftrace", "record", *options, *arguments]
        return record(name, ["--probe", function, "--probe-method", way], arguments)

    def size(name: str) -> int:
        return sum(path.stat().st_size for path in (folder / name).iterdir())

    def remove(name: str) -> None:
        shutil.rmtree(folder / name, ignore_errors=True)

    remove("one")
    commands = {"one": command("one", 1), "many": command("many", calls + 1)}
    if subprocess.run(commands["one"], cwd=folder, capture_output=True, check=False).returncode != 0:
        return None
    commands["plain"] = [program, function, str(calls)]
    times = timing.side_by_side(commands, rounds, folder, prepare=remove)
    if way != "uftrace":
        events = json.loads(timing.run([CLI, "info", "--json", "many"], folder))["events"]
        if events != 2 * (calls + 1):
            raise SystemExit(f"{way} gave {events} events")
    added = times.median("many") - times.median("one") - times.median("plain")
    return added / calls, (size("many") - size("one")) / calls


def calls(rounds: int, folder: Path) -> None:
    for function, title in (
        ("numbers", "Three integers and a result"),
        ("text", "A short string and a result"),
    ):
        costs = {way: cost_of_call(way, function, rounds, folder) for way in WAYS}
        patch = costs["patch"]
        assert patch is not None
        rows = [
            [way, f"{cost[0] * 1e9:,.0f} ns", f"{cost[0] / patch[0]:.1f}x", f"{cost[1]:.1f} B"]
            if cost
            else [way, "not permitted", "", ""]
            for way, cost in costs.items()
        ]
        timing.table([title, "A call", "To a patch", "On disk"], rows)


def redis(rounds: int, folder: Path) -> None:
    def throughput(way: list[str]) -> float:
        with attach.redis(way, folder):
            load = ["redis-benchmark", "-s", "socket", "-t", "set,get", "-n", "300000", "--csv"]
            rows = timing.run(load, folder).decode().splitlines()[1:]
        return statistics.harmonic_mean(float(row.split(",")[1].strip('"')) for row in rows)

    probed = record("redis", ["-q", "--probe", "malloc", "--probe", "read", "--probe", "write"], [])
    pairs = [(throughput([]), throughput(probed)) for _ in range(rounds)]
    plain, share = statistics.median(it[0] for it in pairs), statistics.median(it[1] / it[0] for it in pairs)
    probed_calls = json.loads(timing.run([CLI, "info", "--json", "redis"], folder))["events"] / 2 / 600_000
    row = ["`malloc`, `read` and `write`", f"{1e6 / plain:.1f} us", f"{probed_calls:.1f}", f"{share:.0%}"]
    timing.table(["redis", "A plain request", "Probed calls in it", "Throughput"], [row])


def switches(rounds: int, folder: Path) -> None:
    program = [workloads.sqlite(), "100000"]
    ways = {"record": [], "sched": ["--sched"]}
    times = measure({name: record(name, options, program) for name, options in ways.items()}, rounds, folder)
    rows = [[name, f"{times.median(name):.3f} s", f"{times.ratio(name, 'record'):.3f}"] for name in ways]
    timing.table(["SQLite", "Time", "Against record"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--only", choices=["calls", "redis", "switches"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for part, most_rounds in ((calls, 5), (redis, 7), (switches, arguments.rounds)):
            if arguments.only in (None, part.__name__):
                part(min(arguments.rounds, most_rounds), Path(folder))


if __name__ == "__main__":
    main()
