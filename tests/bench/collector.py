"""The collector: its CPU for an event, how it spreads over cores, and the committer's serial share."""

import argparse
import os
import shlex
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import core
import timing
import workloads
from workloads import CLI

RINGS = 8


@dataclass
class Cpu:
    """The recorder's own, in nanoseconds for an event."""

    all_threads: float
    committer: float


def recorder_cpu(cli: str, program: Sequence[str], folder: Path) -> Cpu:
    shutil.rmtree(folder / "trace", ignore_errors=True)
    command = [cli, "record", "-q", "-o", "trace", "--", *program]
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as recorder:
        # Until it is reaped, the kernel has its times apart from those of its children.
        os.waitid(os.P_PID, recorder.pid, os.WEXITED | os.WNOWAIT)
        fields = Path(f"/proc/{recorder.pid}/stat").read_text().rpartition(")")[2].split()
        main_thread_ns = int(Path(f"/proc/{recorder.pid}/schedstat").read_text().split()[0])
    if recorder.returncode != 0:
        raise SystemExit(f"{shlex.join(command)} failed")
    events = core.events("trace", folder)
    total_ns = (int(fields[11]) + int(fields[12])) * 1e9 / os.sysconf("SC_CLK_TCK")
    return Cpu(total_ns / events, main_thread_ns / events)


def cpu_for_an_event(other: str | None, rounds: int, folder: Path) -> None:
    rows = []
    for title in ("sqlite", "lua"):
        program = [core.PROGRAMS[title].build(), *core.PROGRAMS[title].arguments]
        own, ratios = [], []
        for _ in range(rounds):
            own.append(recorder_cpu(CLI, program, folder).all_threads)
            if other:
                ratios.append(own[-1] / recorder_cpu(other, program, folder).all_threads)
        ratio = f"{statistics.median(ratios):.2f}x" if other else ""
        rows.append([title, f"{statistics.median(own):.1f} ns", ratio])
    timing.table(["", "The collector's CPU for an event", "To the other tracer-cli's"], rows)


def many_at_once(rows: int) -> list[str]:
    return ["sh", "-c", f"{shlex.join([workloads.sqlite(), str(rows)])} & " * RINGS + "wait"]


def draining(rounds: int, folder: Path) -> None:
    preloaded = core.preloading(workloads.shim(), "TRACER_OUTPUT=full", "TRACER_BUFFER=4G")
    timing.run([*preloaded, *many_at_once(30000)], folder)
    # Writing the file back to the disk would take a core from the readers.
    os.sync()
    cores = sorted(os.sched_getaffinity(0))
    commands = {
        name: ["taskset", "-c", ",".join(map(str, cores[:count])), CLI, "info", "full"]
        for name, count in (("one", 1), ("two", 2))
    }
    times = timing.side_by_side(commands, rounds, folder, same_output=False)
    print(
        f"\nDraining {RINGS} rings of {core.events('full', folder) / 1e6:.0f}M events in all takes "
        f"{times.median('one'):.2f} s on one core, and is {times.ratio('one', 'two'):.2f}x as fast on two."
    )
    shutil.rmtree(folder / "full")


def serial_share(rounds: int, folder: Path) -> None:
    """With more busy threads than cores, workers do the reading, and the committer only its own part."""
    alone = [workloads.sqlite(), "100000"]
    times = core.compare(core.preload("alone", "TRACER_BUFFER=4M"), alone, rounds, folder)
    info = core.info_of("alone", folder)
    event_ns = times.median("alone") * 1e9 / (info["events"] + info["lost"])
    runs = [recorder_cpu(CLI, many_at_once(60000), folder) for _ in range(rounds)]
    committer = statistics.median(run.committer for run in runs)
    share = statistics.median(run.committer / run.all_threads for run in runs)
    print(
        f"\nThe committer takes {committer:.2f} ns for an event, {share:.1%} of the collector's CPU. "
        f"A busy core makes one in {event_ns:.1f} ns, so it can follow {event_ns / committer:.0f} of those."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--against", metavar="CLI", help="another tracer-cli, such as an earlier release")
    parser.add_argument("--only", choices=["cpu", "draining", "serial"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shutil.copy(workloads.WORKLOADS / "mix.lua", folder)
        if options.only in (None, "cpu"):
            cpu_for_an_event(options.against, options.rounds, folder)
        if options.only in (None, "draining"):
            draining(options.rounds, folder)
        if options.only in (None, "serial"):
            serial_share(options.rounds, folder)


if __name__ == "__main__":
    main()
