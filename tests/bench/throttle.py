"""`record --throttle` against the plain program: its speed, and how far its picture is from perf's."""

import argparse
import json
import shlex
import shutil
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import sampling
import timing
import workloads
from workloads import CLI

TOP = 10


@dataclass
class Program:
    build: Callable[[Sequence[str]], str]
    arguments: list[str]
    """For a little over half a second."""


PROGRAMS = {
    "sqlite": Program(workloads.sqlite, ["300000"]),
    "lua": Program(workloads.lua, ["mix.lua", "200"]),
    "json": Program(workloads.json, ["40"]),
    "zstd": Program(workloads.zstd, ["4"]),
}


@dataclass
class Build:
    program: str
    compiler: str
    through_cc: bool
    target: float

    def title(self) -> str:
        compiler = self.compiler.removesuffix("-19")
        command = f"cc {compiler}" if self.through_cc else f"{compiler} -finstrument-functions"
        return f"{self.program}, `{command}`"

    def command(self, compiler: Sequence[str]) -> list[str]:
        program = PROGRAMS[self.program]
        return [program.build(compiler), *program.arguments]

    def plain(self) -> list[str]:
        return self.command([self.compiler])

    def hooked(self) -> list[str]:
        if not self.through_cc:
            return self.command([self.compiler, "-finstrument-functions"])
        # Spelled out, so that a change in the flags is a new build.
        source = "a.cpp" if "++" in self.compiler else "a.c"
        line = timing.run([CLI, "cc", "--dry-run", self.compiler, source], workloads.ROOT).decode()
        return self.command(shlex.split(line)[:-1])


BUILDS = [
    Build("sqlite", "gcc", False, 1.6),
    Build("lua", "gcc", False, 1.6),
    Build("json", "g++", True, 1.7),
    Build("sqlite", "clang-19", True, 1.25),
    Build("lua", "clang-19", True, 1.25),
    Build("json", "clang++-19", True, 1.25),
    Build("zstd", "clang-19", True, 1.25),
]


def speed(build: Build, rounds: int, folder: Path) -> list[str]:
    def remove_trace(name: str) -> None:
        shutil.rmtree(folder / name, ignore_errors=True)

    def against_plain(name: str, options: Sequence[str], rounds: int) -> timing.Times:
        commands = {
            "plain": build.plain(),
            name: [CLI, "record", "-o", name, *options, "--", *build.hooked()],
        }
        return timing.side_by_side(commands, rounds, folder, prepare=remove_trace)

    throttled, whole = against_plain("throttled", ["--throttle"], rounds), against_plain("whole", [], 1)
    infos = [json.loads(timing.run([CLI, "info", "--json", name], folder)) for name in ("whole", "throttled")]
    return [
        build.title(),
        f"{throttled.median('plain'):.2f} s",
        f"{whole.ratio('whole', 'plain'):.1f}x",
        f"{throttled.ratio('throttled', 'plain'):.2f}x",
        f"{build.target}x",
        " to ".join(f"{info['events'] / 1e6:.1f}M" for info in infos),
        str(len(infos[1]["throttled"])),
    ]


def top(shares: dict[str, float]) -> list[str]:
    return sorted(shares, key=lambda name: -shares[name])[:TOP]


def distance(true: dict[str, float], found: dict[str, float]) -> str:
    return f"{sum(abs(true[name] - found.get(name, 0)) for name in top(true)) * 100:.0f}"


def accuracy(build: Build, folder: Path) -> list[list[str]]:
    stacks = sampling.stacks(build.plain(), folder, inlined="clang" not in build.compiler)
    rows: list[list[str]] = []
    traced: set[str] = set()
    for recording in ([], ["--throttle"]):
        timing.run([CLI, "record", "-o", "trace", *recording, "--", *build.hooked()], folder)
        for reading in ([], ["--compensate"]):
            report = json.loads(
                timing.run([CLI, "report", "--json", "--names=raw", *reading, "trace"], folder)
            )
            found = sampling.shares((row["name"], row["self_ns"]) for row in report["functions"])
            traced = traced or set(found)
            throttled = {sampling.plain_name(function["name"]) for function in report["throttled"]}
            true, true_of_kept = (sampling.self_shares(stacks, it) for it in (traced, traced - throttled))
            first = top(true)[0]
            rows.append(
                [
                    f"{build.title()}" if not rows else "",
                    " ".join(f"`{option}`" for option in recording + reading) or "every call",
                    f"{found.get(first, 0):.0%} for {true[first]:.0%}",
                    str(len(set(top(true)) & set(top(found)))),
                    distance(true, found),
                    distance(true_of_kept, found) if throttled else "",
                ]
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--only", choices=list(PROGRAMS), help="one program")
    parser.add_argument("--part", choices=["speed", "accuracy"], help="one table")
    options = parser.parse_args()
    builds = [build for build in BUILDS if options.only in (None, build.program)]
    for build in builds:
        build.plain()
        build.hooked()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(workloads.WORKLOADS / "mix.lua", folder)
        if options.part != "accuracy":
            timing.table(
                ["", "No hooks", "`record`", "`--throttle`", "Target", "Events", "Throttled"],
                [speed(build, options.rounds, folder) for build in builds],
            )
        if options.part != "speed":
            # perf does not see a thread wait, and zstd's do.
            timing.table(
                ["", "Mode", "perf's first", "Of its top ten", "Points off", "Among those kept"],
                [row for build in builds if build.program != "zstd" for row in accuracy(build, folder)],
            )


if __name__ == "__main__":
    main()
