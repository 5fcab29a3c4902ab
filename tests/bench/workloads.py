"""Builds the programs that are measured. Builds are kept in target/bench."""

import hashlib
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path

import many_templates

ROOT = Path(__file__).resolve().parents[2]
CLI = str(ROOT / "target/release/tracer-cli")
WORKLOADS = ROOT / "tests/workloads"
SOURCES = ROOT / "target/test-tools/sources"
BUILDS = ROOT / "target/bench"
GCC_WITH_HOOKS = ("gcc", "-finstrument-functions")


def build(name: str, compiler: Sequence[str], sources: Sequence[Path], flags: Sequence[str] = ()) -> str:
    """Returns the path of the result, which is only built again if the command or a source has changed."""
    command = [*compiler, "-O2", "-g", *map(str, sources), *flags]
    recipe = hashlib.sha256(repr(command).encode() + b"".join(path.read_bytes() for path in sources))
    output = BUILDS / recipe.hexdigest()[:12] / name
    if not output.exists():
        print(f"building {name} with {' '.join(compiler)}", flush=True)
        output.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([*command, "-o", output], check=True)
    return str(output)


def library(name: str) -> str:
    return build(f"{name}.so", ["gcc"], [WORKLOADS / f"{name}.c"], ["-shared", "-fPIC"])


def calls(compiler: Sequence[str] = GCC_WITH_HOOKS) -> str:
    return build("calls", compiler, [WORKLOADS / "calls.c"])


def sqlite(compiler: Sequence[str] = GCC_WITH_HOOKS) -> str:
    folder = SOURCES / "libsqlite3-sys/sqlite3"
    return build(
        "sqlite", compiler, [folder / "sqlite3.c", WORKLOADS / "sqlite_driver.c"], [f"-I{folder}", "-lm"]
    )


def lua(compiler: Sequence[str] = GCC_WITH_HOOKS) -> str:
    folder = SOURCES / "lua-src/lua-5.4.9"
    sources = [*sorted(folder.glob("*.c")), WORKLOADS / "lua_driver.c"]
    return build("lua", compiler, sources, [f"-I{folder}", "-DLUA_USE_LINUX", "-lm"])


def json(compiler: Sequence[str]) -> str:
    """The library is reached by a path outside the system's folders, as a project's own copy would be.
    Otherwise `tracer-cli cc g++` would give it no hooks, and there would be nothing to measure."""
    headers = BUILDS / "include"
    shutil.copytree("/usr/include/nlohmann", headers / "nlohmann", dirs_exist_ok=True)
    return build("json", compiler, [WORKLOADS / "json_driver.cpp"], [f"-I{headers}"])


def zstd(compiler: Sequence[str]) -> str:
    folder = SOURCES / "zstd-sys/zstd/lib"
    sources = [path for part in ("common", "compress") for path in sorted((folder / part).glob("*.c"))]
    flags = [f"-I{folder}", "-DZSTD_MULTITHREAD", "-pthread"]
    return build("zstd", compiler, [*sources, WORKLOADS / "zstd_driver.c"], flags)


def of_tests(name: str) -> str:
    return build(name, GCC_WITH_HOOKS, [ROOT / f"tests/programs/{name}.c"], ["-pthread"])


def values() -> str:
    return build("values", ["gcc"], [WORKLOADS / "values.c"])


def handoffs() -> str:
    flags = ["-pthread", f"-I{ROOT / 'c-shim/include'}"]
    return build("handoffs", GCC_WITH_HOOKS, [WORKLOADS / "handoffs.c"], flags)


def templates(count: int) -> str:
    source = BUILDS / f"templates-{count}.s"
    BUILDS.mkdir(parents=True, exist_ok=True)
    with source.open("w") as out:
        out.writelines(many_templates.assembly(count))
    try:
        return build("templates", ["gcc"], [source])
    finally:
        source.unlink()


def shim() -> str:
    return subprocess.check_output([CLI, "shim"], text=True).strip()
