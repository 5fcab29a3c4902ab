"""`profile` on plain builds: how near it comes to perf, what it costs, and how large its trace is."""

import argparse
import bisect
import json
import re
import shutil
import subprocess
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import timing
import workloads
from patch import PYTHON, SCRIPT
from sampling import plain_name
from workloads import CLI

KERNEL = "[kernel]"
OVERHEAD = "[tracer overhead]"

Stack = tuple[str, ...]
"""Outermost first. A library or the kernel is one frame, as the tools name their functions differently."""
Profile = Counter[Stack]


def output(*command: str) -> str:
    return subprocess.run(command, text=True, capture_output=True, check=True).stdout


class Executable:
    """Names the functions of a program, by binutils alone."""

    def __init__(self, path: str) -> None:
        self.path = Path(path).resolve()
        frames = output("readelf", "--debug-dump=frames", "--debug-dump=no-follow-links", path)
        self.starts = sorted(int(start, 16) for start in re.findall(r"FDE .* pc=([0-9a-f]+)\.\.", frames))
        symbols = output("nm", "-D", path) + output("nm", path)
        self.addresses = {
            name: int(address, 16) for address, name in re.findall(r"(?m)^(\w+) [tTwW] ([^@\s]+)", symbols)
        }
        self.names = {address: plain_name(name) for name, address in self.addresses.items()}
        code = re.findall(r"LOAD +(\w+) +(\w+) .* R E", output("readelf", "-lW", path))[0]
        self.offset_to_address = int(code[1], 16) - int(code[0], 16)

    def name_at(self, address: int) -> str:
        start = self.starts[bisect.bisect_right(self.starts, address) - 1]
        return self.names.get(start, hex(start))

    def name_in_trace(self, name: str) -> str:
        symbol = name.split(" ")[0]
        if nameless := re.fullmatch(r".*\+0x([0-9a-f]+)", symbol):
            return self.name_at(int(nameless[1], 16))
        return self.name_at(self.addresses[symbol]) if symbol in self.addresses else plain_name(symbol)


def tidy(frames: Sequence[str], program: Executable) -> Stack:
    """Leaves out the start-up code, and libraries except where the sample is in one."""
    own = [frame for frame in frames[:-1] if not frame.startswith("[")]
    return tuple(frame for frame in [*own, frames[-1]] if frame != program.name_in_trace("_start"))


def by_perf(command: Sequence[str], program: Executable, unwinding: Sequence[str], folder: Path) -> Profile:
    record = ["perf", "record", "--quiet", "--no-buildid-cache", "-e", "cpu-clock", *unwinding]
    timing.run([*record, "-o", "perf.data", "--", *command], folder)
    script = timing.run(["perf", "script", "--no-inline", "-F", "ip,dso", "-i", "perf.data"], folder).decode()
    profile: Profile = Counter()
    for sample in script.split("\n\n"):
        frames = []
        for address, file in re.findall(r"([0-9a-f]+) \((.*)\)", sample):
            if file == str(program.path):
                frames.append(program.name_at(int(address, 16) + program.offset_to_address))
            else:
                frames.append(KERNEL if "kernel" in file else f"[{Path(file).name.split('.')[0]}]")
        if frames:
            profile[tidy(frames[::-1], program)] += 1
    return profile


def by_tracer(program: Executable, folder: Path) -> Profile:
    """Of the last run, without the samples in our own code."""
    report = json.loads(timing.run([CLI, "report", "--json", "--names", "raw"], folder))
    modules = {row["name"]: Path(row["module"] or "").name for row in report["functions"]}

    def frame(name: str) -> str:
        module = modules.get(name, "")
        if module == program.path.name:
            return program.name_in_trace(name)
        return KERNEL if name.endswith(KERNEL) else f"[{module.split('.')[0]}]"

    export = [CLI, "export", "--format", "folded", "--weight", "cpu", "--names", "raw", "-o", "-"]
    profile: Profile = Counter()
    for line in timing.run(export, folder).decode().splitlines():
        path, weight = line.rsplit(" ", 1)
        if not path.startswith(OVERHEAD):
            profile[tidy([frame(name) for name in path.split(";")], program)] += int(weight)
    return profile


def leaves(profile: Profile) -> Profile:
    result: Profile = Counter()
    for stack, weight in profile.items():
        result[stack[-1:]] += weight
    return result


def points_off(profile: Profile, reference: Profile) -> float:
    """The differences of the shares in percent, summed over the reference's top ten."""
    return 100 * sum(
        abs(profile[stack] / profile.total() - weight / reference.total())
        for stack, weight in reference.most_common(10)
    )


def measure(command: list[str], rounds: int, folder: Path) -> list[str]:
    program = Executable(command[0])
    commands = {"plain": command, "profile": [CLI, "profile", "--quiet", "--", *command]}
    # The first run makes the plan, and does not count.
    timing.run(commands["profile"], folder)
    times = timing.side_by_side(commands, rounds, folder)
    ours, our_bytes = by_tracer(program, folder), timing.folder_bytes(folder / "tracer.data")

    first, second = (leaves(by_perf(command, program, ["-g"], folder)) for _ in range(2))
    paths = by_perf(command, program, ["-F", "997", "--call-graph", "dwarf,32768"], folder)
    timing.run(["perf", "record", "-q", "-N", "-e", "cpu-clock", "--call-graph", "dwarf", *command], folder)
    return [
        f"{times.median('plain'):.1f} s",
        f"{times.ratio('profile', 'plain'):.2f}x",
        f"{points_off(leaves(ours), first):.1f}",
        f"{points_off(second, first):.1f}",
        f"{points_off(ours, paths):.0f}",
        f"1/{(folder / 'perf.data').stat().st_size / our_bytes:.0f}",
    ]


def main() -> None:
    programs = {
        "SQLite": lambda: [workloads.sqlite(["gcc"]), "3000000"],
        "Lua": lambda: [workloads.lua(["gcc"]), "mix.lua", "2000"],
        "Python": lambda: [PYTHON, "-c", SCRIPT.replace("range(15)", "range(100)")],
        "JSON (C++)": lambda: [workloads.json(["g++"]), "1000"],
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=programs, action="append")
    options = parser.parse_args()
    titles = options.only or list(programs)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(workloads.WORKLOADS / "mix.lua", folder)
        columns = [measure(programs[title](), options.rounds, folder) for title in titles]
    headings = [
        "The plain run",
        "`profile`, start to picture, to that",
        "Points off perf, over its top ten functions",
        "perf against itself",
        "Points off `perf --call-graph dwarf`, over its top ten paths",
        "Trace size, to perf's with DWARF stacks",
    ]
    timing.table(["", *titles], [list(row) for row in zip(headings, *columns, strict=True)])


if __name__ == "__main__":
    main()
