"""Succeeds if this process may use a feature of the kernel. It asks the kernel, and never the tracer."""

import ctypes
import platform
import struct
import sys
from pathlib import Path

SOFTWARE, BREAKPOINT = 1, 5
CONTEXT_SWITCHES, DUMMY = 3, 9
INHERIT, EXCLUDE_KERNEL, INHERIT_THREAD = 1 << 1, 1 << 5, 1 << 35
LIBC = ctypes.CDLL(None)
IS_X86 = platform.machine() == "x86_64"


def opens(
    kind: int, config: int, flags: int, breakpoint_type: int = 0, extra: tuple[int, int] = (0, 0)
) -> bool:
    attributes = struct.pack("IIQQQQQIIQQ", kind, 72, config, 0, 0, 0, flags, 0, breakpoint_type, *extra)
    return bool(LIBC.syscall(298 if IS_X86 else 241, attributes, 0, -1, -1, 0) >= 0)


def has_uprobes() -> bool:
    pmu = int(Path("/sys/bus/event_source/devices/uprobe/type").read_text())
    path = ctypes.create_string_buffer(b"/bin/true")
    # bpf(BPF_MAP_CREATE), of a perf event array.
    has_bpf = LIBC.syscall(321, 0, struct.pack("IIII", 4, 4, 4, 1), 16) >= 0
    return bool(has_bpf) and opens(pmu, 0, 0, extra=(ctypes.addressof(path), 0))


def has_kernel_symbols() -> bool:
    with Path("/proc/kallsyms").open() as symbols:
        return any(int(line.split()[0], 16) for line in symbols)


def has_tracepoints() -> bool:
    """Also asks for the first PID namespace, and the right to mount tracefs."""
    is_first = Path("/proc/self/ns/pid").stat().st_ino == 0xEFFFFFFC
    return is_first and LIBC.syscall(430, b"tracefs", 0) >= 0 and has_kernel_symbols()


FEATURES = {
    "switches": lambda: opens(SOFTWARE, DUMMY, EXCLUDE_KERNEL),
    "breakpoints": lambda: IS_X86
    and opens(BREAKPOINT, 0, EXCLUDE_KERNEL | INHERIT | INHERIT_THREAD, 4, (1 << 20, 8)),
    "uprobes": lambda: IS_X86 and has_uprobes(),
    "kernel-stacks": lambda: opens(SOFTWARE, CONTEXT_SWITCHES, 0) and has_kernel_symbols(),
    "wakeups": lambda: opens(SOFTWARE, CONTEXT_SWITCHES, 0) and has_tracepoints(),
}
sys.exit(not FEATURES[sys.argv[1]]())
