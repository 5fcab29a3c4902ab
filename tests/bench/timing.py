"""Times commands side by side. A shared machine drifts, so only runs of the same round are compared."""

import statistics
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Times:
    seconds: dict[str, list[float]]

    def median(self, name: str) -> float:
        return statistics.median(self.seconds[name])

    def ratio(self, name: str, base: str) -> float:
        """The median of the rounds' ratios."""
        return statistics.median(a / b for a, b in zip(self.seconds[name], self.seconds[base], strict=True))


def run(command: Sequence[str], folder: Path) -> bytes:
    """Returns its standard output."""
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed:\n{done.stderr.decode(errors='replace')}")
    return done.stdout


def side_by_side(
    commands: Mapping[str, Sequence[str]],
    rounds: int,
    folder: Path,
    same_output: bool = True,
    prepare: Callable[[str], None] = lambda name: None,
) -> Times:
    """Runs each command once a round, after `prepare`, which is not timed."""
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    outputs = set()
    for _ in range(rounds):
        for name, command in commands.items():
            prepare(name)
            start = time.perf_counter()
            output = run(command, folder)
            seconds[name].append(time.perf_counter() - start)
            outputs.add(output if same_output else b"")
    if len(outputs) > 1:
        raise SystemExit(f"the program's output differs among {', '.join(commands)}")
    return Times(seconds)


def peak_so_far(pid: int) -> float:
    """In megabytes; 0 if the process has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 / 1e6 for line in lines if line.startswith("VmHWM:"))


@dataclass
class Cost:
    seconds: float
    megabytes: float
    """The most that the process itself had resident, without its children's."""


def cost(command: Sequence[str], folder: Path) -> Cost:
    start, peak = time.perf_counter(), 0.0
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            peak = max(peak, peak_so_far(process.pid))
            time.sleep(0.002)
    if process.returncode != 0:
        raise SystemExit(f"{' '.join(command)} failed")
    return Cost(time.perf_counter() - start, peak)


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Prints Markdown."""
    print()
    for row in [headings, ["---"] * len(headings), *rows]:
        print(f"| {' | '.join(row)} |", flush=True)
