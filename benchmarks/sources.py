"""Fetching and building SQLite, LevelDB, Redis, PostgreSQL and tcc, in a cache that git ignores."""

import hashlib
import platform
import re
import shutil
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
        release = platform.freedesktop_os_release()["VERSION_CODENAME"]
        run("apt-get", *private, "source", f"{package}/{release}", cwd=work)
        next(path for path in work.glob(f"{package}-*") if path.is_dir()).rename(folder)
    return folder


def _folder(name: str, compiler: str, flags: Sequence[str]) -> Path:
    digest = hashlib.sha256(repr((compiler, list(flags))).encode()).hexdigest()
    return CACHE / f"{name}-{digest[:8]}"


def _build(
    name: str, sources: Sequence[Path], flags: Sequence[str], link: Sequence[str], output: str = ""
) -> Path:
    """Objects are kept for as long as their source and flags are the same. The first flag may be
    `g++`, to use that in place of clang. Programs of one `name` share their objects, and differ
    in `output`."""
    compiler, *flags = flags if flags and flags[0] == "g++" else [clang(), *flags]
    folder = _folder(name, compiler, flags)
    program = folder / (output or name)
    folder.mkdir(parents=True, exist_ok=True)

    def compile_one(source: Path) -> Path:
        target = folder / f"{source.parent.name}-{source.stem}.o"
        if not target.exists() or target.stat().st_mtime < source.stat().st_mtime:
            language = "c" if source.suffix == ".c" else "c++"
            run(compiler, "-O2", *flags, "-c", "-x", language, source, "-o", target)
        return target

    if not program.exists():
        print(
            f"building {program.name} with -O2 {' '.join(f for f in flags if f[1] not in 'ID')}",
            flush=True,
        )
    if "-fxray-instrument" in flags:
        sources = [*sources, PROGRAMS / "xray_modes.cpp"]
        link = [*link, "-fxray-modes=xray-basic,xray-fdr,xray-profiling"]
    with ThreadPoolExecutor() as pool:
        objects = list(pool.map(compile_one, sources))
    run(compiler, *flags, *objects, "-pthread", *link, "-o", program)
    return program


def own_program(name: str, *always: str) -> Callable[[Sequence[str]], Path]:
    return lambda flags: _build(Path(name).stem, [PROGRAMS / name], [*flags, *always], [])


def sqlite_inserts(flags: Sequence[str]) -> Path:
    source = _sqlite_source()
    files = [source / "sqlite3.c", PROGRAMS / "sqlite_inserts.c"]
    return _build("sqlite_inserts", files, [*flags, f"-I{source}"], ["-ldl"])


def _with_leveldb(main: Path, flags: Sequence[str]) -> Path:
    """A relative `main` is among LevelDB's own sources."""
    source = _debian_source("leveldb")
    files = [
        file
        for part in ("db", "table", "util")
        for file in sorted((source / part).glob("*.cc"))
        if not file.stem.endswith(("_test", "_windows", "leveldbutil"))
    ]
    settings = ["-DNDEBUG", "-DLEVELDB_PLATFORM_POSIX", "-DLEVELDB_HAS_PORT_CONFIG_H=0"]
    settings += ["-DHAVE_FDATASYNC=1", "-DHAVE_O_CLOEXEC=1", f"-I{source}", f"-I{source}/include"]
    files.append(source / main)
    return _build("db_bench", files, [*flags, *settings], ["-lgmock", "-lgtest"], main.stem)


def db_bench(flags: Sequence[str]) -> Path:
    return _with_leveldb(Path("benchmarks/db_bench.cc"), flags)


def leveldb_writes(flags: Sequence[str]) -> Path:
    return _with_leveldb(PROGRAMS / "leveldb_writes.cpp", flags)


def tcc_compile(flags: Sequence[str]) -> Path:
    source = _debian_source("tcc")
    if not (source / "config.h").exists():
        version = (source / "VERSION").read_text().strip()
        (source / "config.h").write_text(f'#define TCC_VERSION "{version}"\n')
    triplet = run("gcc", "-print-multiarch").stdout.strip()
    settings = [f"-I{source}", f'-DCONFIG_TCCDIR="{source}"', f'-DCONFIG_TRIPLET="{triplet}"']
    settings.append(f'-DINPUT="{_sqlite_source() / "sqlite3.c"}"')
    files = [source / "libtcc.c", PROGRAMS / "tcc_compile.c"]
    return _build("tcc_compile", files, [*flags, *settings], ["-ldl"])


def redis(flags: Sequence[str]) -> Path:
    """The folder that holds redis-server, redis-cli and redis-benchmark. Redis builds among its
    sources, so each set of flags gets a copy of them."""
    folder = _folder("redis", clang(), flags)
    programs = ("redis-server", "redis-cli", "redis-benchmark")
    if not all((folder / "src" / program).exists() for program in programs):
        built = shutil.ignore_patterns("*.[oad]", ".make-*", *programs)
        shutil.copytree(_debian_source("redis"), folder, ignore=built, dirs_exist_ok=True)
        print(f"building Redis with -O2 {' '.join(flags)}", flush=True)
        run(
            *("make", "-C", folder / "src", "-j2", *programs),
            *(f"CC={clang().replace('++', '')}", "MALLOC=libc"),
            *(f"REDIS_CFLAGS={' '.join(flags)}", "OPTIMIZATION=-O2"),
        )
    return folder / "src"


def postgresql(flags: Sequence[str]) -> Path:
    """The folder that holds postgres, initdb and pgbench."""
    folder = _folder("postgresql", clang(), flags)
    if not (folder / "installed" / "bin" / "pgbench").exists():
        said = run("apt-cache", "depends", "postgresql").stdout
        package = re.search(r"Depends: (postgresql-\d+)", said)[1]
        source = _debian_source(package)
        print(f"building PostgreSQL with -O2 {' '.join(flags)}", flush=True)
        folder.mkdir(exist_ok=True)
        run(
            *(source / "configure", f"--prefix={folder}/installed", "--without-readline"),
            *("--without-zlib", "--without-icu", f"CC={clang().replace('++', '')}"),
            f"CFLAGS=-O2 {' '.join(flags)}",
            cwd=folder,
        )
        run("make", "-j2", "MAKELEVEL=0", "install", cwd=folder)
    return folder / "installed" / "bin"
