"""Where perf says that a program without hooks spends its time."""

import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence, Set
from pathlib import Path

import timing

RUNS = 2


def plain_name(symbol: str) -> str:
    """The same for a function's clones, and for the variants of a constructor or destructor."""
    return re.sub(r"([CD])[0-4](?=[EI])", r"\1", re.split(r"\.| \[", symbol)[0])


def sampled_addresses(command: Sequence[str], folder: Path) -> list[list[str]]:
    """Each sample's stack within the program, innermost first."""
    options = ["--quiet", "--no-buildid-cache", "-e", "cpu-clock", "-F", "2000", "--call-graph", "dwarf,8192"]
    timing.run(["perf", "record", *options, "-o", "perf.data", "--", *command], folder)
    script = timing.run(["perf", "script", "--no-inline", "-F", "ip,dso", "-i", "perf.data"], folder).decode()
    own = re.compile(rf"([0-9a-f]+) \({re.escape(str(Path(command[0]).resolve()))}\)")
    return [own.findall(sample) for sample in script.split("\n\n")]


def stacks(command: Sequence[str], folder: Path, inlined: bool) -> list[list[str]]:
    """The names in each sample, innermost first. `inlined` says whether inlined functions count as frames."""
    samples = [sample for _ in range(RUNS) for sample in sampled_addresses(command, folder)]
    addresses = sorted({address for sample in samples for address in sample})
    found = subprocess.check_output(
        ["llvm-symbolizer-19", "--no-demangle", "--obj", command[0]],
        input="".join(f"0x{address}\n" for address in addresses),
        text=True,
    )
    chains = [[plain_name(name) for name in chain.splitlines()[::2]] for chain in found.split("\n\n")[:-1]]
    names = {
        address: chain if inlined else chain[-1:] for address, chain in zip(addresses, chains, strict=True)
    }
    return [[name for address in sample for name in names[address]] for sample in samples]


def shares(weights: Iterable[tuple[str, int]]) -> dict[str, float]:
    sums: dict[str, int] = defaultdict(int)
    for name, weight in weights:
        sums[plain_name(name)] += weight
    total = sum(sums.values())
    return {name: weight / total for name, weight in sums.items()}


def self_shares(samples: Sequence[Sequence[str]], traced: Set[str]) -> dict[str, float]:
    """As in a trace, time in the C library or the kernel goes to the innermost traced function."""
    innermost = (next((name for name in sample if name in traced), None) for sample in samples)
    return shares((name, 1) for name in innermost if name)
