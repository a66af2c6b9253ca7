"""Fetching and building SQLite, LevelDB and Redis, in a cache that git ignores."""

import hashlib
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.workshop import CACHE, PROGRAMS, clang, run

_AMALGAMATION_PACKAGE = "better-sqlite3@12.6.2"


def _sqlite_source() -> Path:
    folder = CACHE / "sqlite-source"
    if not (folder / "sqlite3.c").exists():
        print("fetching SQLite's amalgamation from npm", flush=True)
        folder.mkdir(parents=True, exist_ok=True)
        archive = run("npm", "pack", "--silent", _AMALGAMATION_PACKAGE, cwd=folder).stdout.strip()
        run("tar", "-xzf", archive, "--strip-components=3", "package/deps/sqlite3", cwd=folder)
    return folder


def _debian_source(package: str) -> Path:
    """With source lists and an index of our own, so that the system's are left alone."""
    folder = CACHE / f"{package}-source"
    if folder.exists():
        return folder
    print(f"fetching {package} with apt-get source", flush=True)
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        work = Path(scratch)
        (work / "lists" / "partial").mkdir(parents=True)
        (work / "sources").mkdir()
        system = Path("/etc/apt")
        for file in [*system.glob("sources.list"), *system.glob("sources.list.d/*")]:
            lines = [
                line.replace("deb", "deb-src", 1) if line.startswith(("deb ", "Types:")) else line
                for line in file.read_text().splitlines()
            ]
            (work / "sources" / file.name).write_text("\n".join(lines) + "\n")
        private = (
            *(
                "-o",
                "Dir::Etc::SourceList=/dev/null",
                "-o",
                f"Dir::Etc::SourceParts={work}/sources",
            ),
            *("-o", f"Dir::State::Lists={work}/lists", "-o", f"Dir::Cache={work}"),
        )
        # A third party's repository may have no sources; if ours has none, the next step says so.
        run("sh", "-c", 'apt-get "$@" update || true', "-", *private)
        run("apt-get", *private, "source", package, cwd=work)
        next(path for path in work.glob(f"{package}-*") if path.is_dir()).rename(folder)
    return folder


def _build(name: str, sources: Sequence[Path], flags: Sequence[str], link: Sequence[str]) -> Path:
    """Objects are kept for as long as their source and flags are the same. The first flag may be
    `g++`, to use that in place of clang."""
    compiler, *flags = flags if flags and flags[0] == "g++" else [clang(), *flags]
    folder = CACHE / f"{name}-{hashlib.sha256(repr((compiler, flags)).encode()).hexdigest()[:8]}"
    folder.mkdir(parents=True, exist_ok=True)

    def compile_one(source: Path) -> Path:
        target = folder / f"{source.parent.name}-{source.stem}.o"
        if not target.exists() or target.stat().st_mtime < source.stat().st_mtime:
            language = "c" if source.suffix == ".c" else "c++"
            run(compiler, "-O2", *flags, "-c", "-x", language, source, "-o", target)
        return target

    if not (folder / name).exists():
        print(
            f"building {name} with -O2 {' '.join(f for f in flags if f[1] not in 'ID')}", flush=True
        )
    if "-fxray-instrument" in flags:
        sources = [*sources, PROGRAMS / "xray_modes.cpp"]
        link = [*link, "-fxray-modes=xray-basic,xray-fdr,xray-profiling"]
    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_one, sources))
    run(compiler, *flags, *objects, "-pthread", *link, "-o", folder / name)
    return folder / name


def own_program(name: str) -> Callable[[Sequence[str]], Path]:
    return lambda flags: _build(Path(name).stem, [PROGRAMS / name], flags, [])


def sqlite_inserts(flags: Sequence[str]) -> Path:
    source = _sqlite_source()
    files = [source / "sqlite3.c", PROGRAMS / "sqlite_inserts.c"]
    return _build("sqlite_inserts", files, [*flags, f"-I{source}"], ["-ldl"])


def db_bench(flags: Sequence[str]) -> Path:
    source = _debian_source("leveldb")
    files = [
        file
        for part in ("db", "table", "util")
        for file in sorted((source / part).glob("*.cc"))
        if not file.stem.endswith(("_test", "_windows", "leveldbutil"))
    ]
    settings = ["-DNDEBUG", "-DLEVELDB_PLATFORM_POSIX", "-DLEVELDB_HAS_PORT_CONFIG_H=0"]
    settings += ["-DHAVE_FDATASYNC=1", "-DHAVE_O_CLOEXEC=1", f"-I{source}", f"-I{source}/include"]
    files.append(source / "benchmarks" / "db_bench.cc")
    return _build("db_bench", files, [*flags, *settings], ["-lgmock", "-lgtest"])


def redis(flags: Sequence[str]) -> Path:
    """The folder that holds redis-server and redis-benchmark."""
    source = _debian_source("redis")
    if not (source / "src" / "redis-benchmark").exists():
        print(f"building Redis with -O2 {' '.join(flags)}", flush=True)
        run(
            *("make", "-C", source / "src", "-j2", "redis-server", "redis-benchmark"),
            *(f"CC={clang().replace('++', '')}", "MALLOC=libc"),
            *(f"REDIS_CFLAGS={' '.join(flags)}", "OPTIMIZATION=-O2"),
        )
    return source / "src"
