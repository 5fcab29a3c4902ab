"""What `attach` and a stored plan cost a program; and with --stress, whether attaching ever harms one."""

import argparse
import contextlib
import random
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import core
import timing
import workloads
from patch import PYTHON, SCRIPT
from workloads import CLI

UNITS_MS = {"ns": 1e-6, "us": 1e-3, "µs": 1e-3, "ms": 1.0, "s": 1e3}
Process = subprocess.Popen[str]


@contextlib.contextmanager
def running(command: Sequence[str], folder: Path) -> Iterator[Process]:
    with subprocess.Popen(
        command, cwd=folder, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as it:
        try:
            yield it
        finally:
            it.kill()


def ask_redis(folder: Path, *words: str) -> str:
    done = subprocess.run(["redis-cli", "-s", "socket", *words], cwd=folder, capture_output=True, check=False)
    return done.stdout.decode().strip()


@contextlib.contextmanager
def redis(way: Sequence[str], folder: Path) -> Iterator[Process]:
    """Debian's redis-check-rdb is the server under another name, and its package starts no service."""
    if not (folder / "redis-server").exists():
        shutil.copy("/usr/bin/redis-check-rdb", folder / "redis-server")
    options = ["--port", "0", "--unixsocket", "socket", "--save", "", "--logfile", "redis.log"]
    with running([*way, "./redis-server", *options], folder) as server:
        while ask_redis(folder, "ping") != "PONG":
            time.sleep(0.02)
        yield server
        ask_redis(folder, "shutdown")
        server.wait()


def load(requests: int) -> list[str]:
    return ["redis-benchmark", "-s", "socket", "-t", "set,get", "-P", "16", "-n", str(requests), "--csv"]


def throughput(folder: Path, requests: int = 1_500_000) -> float:
    rows = timing.run(load(requests), folder).decode().splitlines()[1:]
    return statistics.harmonic_mean(float(row.split(",")[1].strip('"')) for row in rows)


def attach(pid: int, *options: str) -> list[str]:
    return [CLI, "attach", str(pid), *options]


def pauses(title: str, pid: int, rounds: int, folder: Path) -> list[list[str]]:
    """A pause is from before the first thread is stopped until after the last has been let go."""
    attaching, letting_go, delays = [], [], []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        command = attach(pid, "--patch", "--budget", "5%", "--duration", "300ms")
        with subprocess.Popen(command, cwd=folder, text=True, stderr=subprocess.PIPE) as tracer:
            assert tracer.stderr is not None
            said = tracer.stderr.readline()
            delays.append((time.perf_counter() - start) * 1e3)
            said += tracer.stderr.read()
        first, last = re.findall(r"stopped it for ([\d.]+) ?(\w+)", said)
        attaching.append(float(first[0]) * UNITS_MS[first[1]])
        letting_go.append(float(last[0]) * UNITS_MS[last[1]])
    # The first round has made the plan.
    medians = [statistics.median(times[1:]) for times in (attaching, letting_go, delays)]
    return [
        [
            f"Pause of a busy {title}, at attach and at letting go",
            "{:.1f} ms, {:.1f} ms".format(*medians),
            "10 ms",
        ],
        ["From the command to its first event", f"{medians[2]:.0f} ms", "200 ms"],
    ]


def under_plan(name: str) -> list[str]:
    return core.preloading(
        workloads.shim(), f"TRACER_PLAN={name}", "TRACER_BUFFER=4M", "TRACER_OUTPUT=flight"
    )


def sqlite_with_plan(rounds: int, folder: Path) -> list[str]:
    plain = [workloads.sqlite(["gcc"]), "600000"]
    timing.run([CLI, "record", "--patch", "--budget", "5%", "--", *plain], folder)
    timing.run([CLI, "plan", "-o", "sqlite.plan"], folder)
    times = timing.side_by_side(
        {"plain": plain, "plan": [*under_plan("sqlite.plan"), *plain]}, rounds, folder
    )
    return [
        "SQLite with a plan and a 4 MiB flight recorder, to plain",
        f"{times.ratio('plan', 'plain'):.2f}x",
        "1.08x",
    ]


def redis_throughput(rounds: int, folder: Path) -> list[list[str]]:
    with redis([CLI, "record", "-q", "--patch", "--budget", "5%", "--"], folder):
        throughput(folder)
    timing.run([CLI, "plan", "-o", "redis.plan"], folder)
    attached, planned = [], []
    for _ in range(rounds):
        with redis([], folder) as server:
            plain = throughput(folder)
            command = attach(server.pid, "--patch", "--budget", "5%")
            with subprocess.Popen(command, cwd=folder, stderr=subprocess.PIPE) as tracer:
                assert tracer.stderr is not None
                tracer.stderr.readline()
                attached.append(throughput(folder) / plain)
                tracer.terminate()
                tracer.communicate()
        with redis(under_plan("redis.plan"), folder):
            planned.append(throughput(folder) / plain)
    return [
        ["redis with a plan, of its throughput", f"{statistics.median(planned):.0%}", "90%"],
        ["redis while attached with `--budget 5%`", f"{statistics.median(attached):.0%}", "90%"],
    ]


def measure(rounds: int, folder: Path) -> None:
    with running([PYTHON, "-c", SCRIPT.replace("range(15)", "range(10**9)")], folder) as python:
        time.sleep(0.5)
        rows = pauses("Python", python.pid, 3 * rounds, folder)
    with redis([], folder) as server, running(load(10**9), folder):
        rows += pauses("redis", server.pid, 3 * rounds, folder)
    rows += [sqlite_with_plan(rounds, folder), *redis_throughput(rounds, folder)]
    timing.table(["", "Measured", "Target"], rows)


def is_traced(pid: int) -> bool:
    return "TracerPid:\t0" not in Path(f"/proc/{pid}/status").read_text()


def kill_at_random(tracer: subprocess.Popen[bytes], pid: int, chance: random.Random) -> bool:
    """Aims most kills at one of the stops, which take a small part of a run. Returns whether it hit one."""
    for wanted in [True, False, True, False, True][: chance.choice([0, 1, 1, 3, 3, 5])]:
        while is_traced(pid) != wanted and tracer.poll() is None:
            pass
    time.sleep(chance.choice([0.001, 0.005, 0.05]) * chance.random())
    was_stopped = is_traced(pid)
    tracer.kill()
    return was_stopped


def stress(title: str, pid: int, is_well: Callable[[], bool], rounds: int, folder: Path) -> list[str]:
    chance, hits, sizes = random.Random(1), 0, []
    choices = [
        ["--patch"],
        ["--patch", "--patch=module:libc.so"],
        ["--patch", "--library-calls", "--budget", "5%"],
    ]
    for index in range(2 * rounds):
        command = attach(pid, *chance.choice(choices), "--duration", "2ms", "-o", f"trace-{index}")
        if index % 2 == 0:
            with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as tracer:
                hits += kill_at_random(tracer, pid, chance)
        else:
            timing.run(command, folder)
            sizes.append(int(Path(f"/proc/{pid}/statm").read_text().split()[0]) * 4096 / 1e6)
        shutil.rmtree(folder / f"trace-{index}", ignore_errors=True)
        if not is_well():
            raise SystemExit(f"{title} was harmed in round {index}, by {' '.join(command)}")
    tenth = max(len(sizes) // 10, 1)
    growth = statistics.median(sizes[-tenth:]) - statistics.median(sizes[tenth : 2 * tenth])
    return [title, str(rounds), f"{rounds}, {hits} while it was stopped", f"{growth:.1f} MB"]


def stress_all(rounds: int, folder: Path) -> None:
    sources = workloads.ROOT / "tests/programs/patch"
    service = workloads.build("attached", ["g++"], [sources / "attached.cpp"], ["-pthread"])
    plugin = workloads.build("plugin", ["gcc"], [sources / "attached_plugin.c"], ["-shared", "-fPIC"])
    shutil.copy(plugin, folder / "libplugin.so.1")
    with running([service, "busy", "churn", "expect-kills"], folder) as process:

        def ask(line: str) -> str:
            assert process.stdin is not None and process.stdout is not None
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline().strip()

        assert process.stdout is not None
        process.stdout.readline()
        rows = [
            stress(
                "Threads, signals and exceptions", process.pid, lambda: ask("alive") == "ok", rounds, folder
            )
        ]
        if not ask("state").startswith("same"):
            raise SystemExit("its code has not been put back")
    with redis([], folder) as server, running(load(10**9), folder):
        counts = iter(range(1, 10**9))
        rows.append(
            stress(
                "redis",
                server.pid,
                lambda: ask_redis(folder, "incr", "n") == str(next(counts)),
                rounds,
                folder,
            )
        )
    timing.table(["Unharmed", "Attaches", "Kills", "Growth of its address space"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--stress", type=int, metavar="N", help="attach N times, and be killed N times")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        if options.stress:
            stress_all(options.stress, Path(name))
        else:
            measure(options.rounds, Path(name))


if __name__ == "__main__":
    main()
