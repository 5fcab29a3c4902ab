"""The cost of --locks: for a lock that nobody else wants, and for memcached under load."""

import argparse
import json
import os
import shutil
import socket
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import timing
import workloads
from workloads import CLI, ROOT

THREADS = 4
KEYS = 1000
BATCHES = 100
END = b"VERSION"


def preloading(cli: str, folder: Path) -> list[str]:
    return ["env", f"LD_PRELOAD={timing.run([cli, 'shim'], folder).decode().strip()}"]


def uncontended(cli: str, rounds: int, folder: Path) -> None:
    program = workloads.build("uncontended", ["gcc"], [ROOT / "tests/workloads/uncontended.c"], ["-pthread"])
    preload = preloading(cli, folder)
    ways = [[], preload, [*preload, "TRACER_LOCKS=1"]]
    rows = []
    for lock in (["mutex"], ["rwlock"], ["semaphore"], ["mutex", "alone"]):
        runs = [[float(timing.run([*way, program, *lock], folder)) for way in ways] for _ in range(rounds)]
        plain, shim, locks = (min(times) for times in zip(*runs, strict=True))
        rows.append(
            [" ".join(lock), *(f"{ns:.2f} ns" for ns in (plain, shim, locks)), f"{locks / plain:.3f}"]
        )
    timing.table(["Lock and unlock", "Plain", "With the shim", "With --locks", "Against plain"], rows)


def connect(path: Path) -> socket.socket:
    deadline = time.monotonic() + 30
    while time.monotonic() < deadline:
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(str(path)) == 0:
            return connection
        connection.close()
        time.sleep(0.01)
    raise SystemExit("memcached did not start")


def load(connection: socket.socket) -> None:
    """Sends a set and two gets for each key, in batches, so that the client takes little of the CPU."""
    requests = (f"set k{key} 0 0 5 noreply\r\nvalue\r\nget k{key} k{key // 2}\r\n" for key in range(KEYS))
    batch = ("".join(requests) + "version\r\n").encode()
    with connection:
        for _ in range(BATCHES):
            connection.sendall(batch)
            tail = b""
            while END not in tail or not tail.endswith(b"\n"):
                received = connection.recv(1 << 20)
                if not received:
                    raise SystemExit("memcached closed the connection")
                tail = (tail + received)[-64:]


def serve(prefix: list[str], folder: Path) -> tuple[float, float]:
    """Returns the seconds that the load took, and the CPU time of the server and any recorder."""
    path = folder / "socket"
    path.unlink(missing_ok=True)
    shutil.rmtree(folder / "tracer.data", ignore_errors=True)
    command = [*prefix, "memcached", "-u", "root", "-t", str(THREADS), "-s", str(path)]
    with subprocess.Popen(command, cwd=folder) as server, ThreadPoolExecutor(THREADS) as clients:
        try:
            connections = [connect(path) for _ in range(THREADS)]
            start = time.perf_counter()
            list(clients.map(load, connections))
            seconds = time.perf_counter() - start
        finally:
            server.terminate()
        _, _, usage = os.wait4(server.pid, 0)
    return seconds, usage.ru_utime + usage.ru_stime


def memcached(cli: str, rounds: int, folder: Path) -> None:
    ways = {
        "plain": [],
        "plain again": [],
        "TRACER_LOCKS=1": [*preloading(cli, folder), "TRACER_LOCKS=1"],
        "record --locks": [cli, "record", "-q", "--locks", "--"],
    }
    runs: dict[str, list[tuple[float, float]]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, prefix in ways.items():
            runs[name].append(serve(prefix, folder))
    wall, cpu = (timing.Times({name: [run[part] for run in runs[name]] for name in ways}) for part in (0, 1))
    rows = [
        [
            name,
            f"{wall.median(name):.3f} s",
            f"{wall.ratio(name, 'plain'):.3f}",
            f"{cpu.ratio(name, 'plain'):.3f}",
        ]
        for name in ways
    ]
    timing.table(["memcached", "Time", "Against plain", "CPU against plain"], rows)
    locks = json.loads(timing.run([cli, "report", "--locks", "--json"], folder))["locks"]
    waits = sum(lock["count"] for lock in locks if lock["kind"] == "mutex")
    spread = statistics.stdev(wall.seconds["plain"]) / wall.median("plain") if rounds > 1 else 0
    print(f"\nThe last run had {waits} waits for a mutex. Plain runs deviate by {spread:.1%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--cli", default=CLI, help="the tracer-cli to measure")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        uncontended(arguments.cli, min(arguments.rounds, 5), Path(folder))
        memcached(arguments.cli, arguments.rounds, Path(folder))


if __name__ == "__main__":
    main()
