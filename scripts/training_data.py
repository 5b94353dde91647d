"""Mine the shipped models' training data from Debian packages. Needs apt-get and dpkg-deb.

python scripts/training_data.py gcc-x86|default WORK_FOLDER OUTPUT_FOLDER [--hold-out FILE...]
"""

import argparse
import gc
import random
import re
import subprocess
import tempfile
import tomllib
from collections.abc import Callable, Iterable
from pathlib import Path

from pocsnet.training.data.mining import Filter, Miner, find_files
from pocsnet.training.data.records import Record, write_records
from pocsnet.training.data.splitting import sample_evenly, split_by_program

PACKAGES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"

# A file with one of these traces may embed a program on which the models are evaluated.
BENCHMARK_TRACES = re.compile(
    rb"LZ4_|XXH(32|64|3)|[Mm]onocypher|crypto_eddsa_"
    rb"|\xbb\xdc\xbc\x1b\xcf"  # LZ4's hash multiplier
    rb"|\x77\xca\xeb\x85|\x87\xca\xeb\x85"  # xxHash's primes, as data or as x86 immediates
    rb"|[\x60-\x7f]\xbd\xb0[\x72\xf2]"  # and in AArch64: movk REGISTER, 0x85eb, lsl 16
    rb"|[\x37\xb7][\xd0-\xdf]\xeb\x85"  # and in RISC-V: lui REGISTER, 0x85ebd
)
BHIVE_TRACES = (b"SQLite format 3", b"N5Eigen", b"eigen3/Eigen", b"embree", b"Lavc", b"CRYPTOGAMS")

# (shortest, longest, straight blocks, loops) to keep for each instruction set.
DEFAULT_QUOTAS = (
    (4, 7, 9_000, 3_000),
    (8, 15, 24_000, 10_000),
    (16, 31, 20_000, 8_000),
    (32, 63, 8_000, 4_000),
    (64, 256, 3_000, 2_000),
)
# (shortest, longest, blocks)
GCC_QUOTAS = (
    (5, 5, 2_000_000),
    (6, 9, 250_000),
    (10, 10, 100_000),
    (11, 19, 50_000),
    (20, 20, 25_000),
)


def download(work: Path, group: str, suite: str, architecture: str) -> list[Path]:
    """Fetch a group's packages with a private apt state, so that the system's stays as it is."""
    folder = work.resolve() / f"{group}-{architecture}"
    if not (folder / "complete").exists():
        (folder / "lists/partial").mkdir(parents=True, exist_ok=True)
        sources = folder / "sources.list"
        sources.write_text(f"deb [signed-by={KEYRING}] http://deb.debian.org/debian {suite} main\n")
        settings = {
            "Dir::State::Lists": folder / "lists",
            "Dir::State::Status": "/dev/null",
            "Dir::Cache": folder,
            "Dir::Etc::SourceList": sources,
            "Dir::Etc::SourceParts": "-",
            "APT::Architecture": architecture,
            "APT::Architectures": architecture,
        }
        apt = ["apt-get", *(f"-o{name}={value}" for name, value in settings.items())]
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "download", *PACKAGES[group]], cwd=folder, check=True)
        (folder / "complete").touch()
    return sorted(folder.glob("*.deb"))


def mine_packages(
    miner: Miner, packages: Iterable[Path], is_held_out: Callable[[bytes], bool]
) -> None:
    """The program is the source package, so that near-copies stay on one side of the split."""
    for package in packages:
        show = ["dpkg-deb", "--show", "--showformat=${source:Package}", package]
        program = subprocess.check_output(show, text=True)
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(["dpkg-deb", "--extract", package, folder], check=True)
            for file in find_files(Path(folder), suffixes=()):
                if not file.is_symlink() and not is_held_out(file.read_bytes()):
                    miner.add(file, program)
        print(f"{package.name}: {len(miner.records):,} blocks so far", flush=True)


def write(path: Path, records: Iterable[Record]) -> None:
    """Similar blocks compress better side by side."""
    write_records(
        path, sorted(records, key=lambda record: (record.isa, record.length, record.code))
    )


def mine_gcc(work: Path, group: str, lengths: range, known: list[Record]) -> list[Record]:
    def is_held_out(data: bytes) -> bool:
        return any(trace in data for trace in BHIVE_TRACES) or bool(BENCHMARK_TRACES.search(data))

    miner = Miner(Filter(tuple(lengths), gcc_only=True), print, known)
    mine_packages(miner, download(work, group, "bookworm", "amd64"), is_held_out)
    return miner.records


def gcc_x86(work: Path, output: Path, known: list[Record]) -> None:
    mined = mine_gcc(work, "programs", range(5, 21), known)
    records, rng = [], random.Random(0)
    for shortest, longest, count in GCC_QUOTAS:
        records += sample_evenly((r for r in mined if shortest <= r.length <= longest), count, rng)
    records = split_by_program(records, share=0.06)
    records += mine_gcc(work, "more_programs", range(5, 6), known + records)
    write(output / "gcc-x86.parquet", records)


def default(work: Path, output: Path, known: list[Record]) -> None:
    records, rng = [], random.Random(0)
    for group, suite, architecture in (
        ("kernels", "bookworm", "amd64"),
        ("kernels", "bookworm", "arm64"),
        ("kernels_riscv64", "trixie", "riscv64"),
    ):
        miner = Miner(Filter(tuple(range(4, 257))), print, known)
        packages = download(work, group, suite, architecture)
        mine_packages(miner, packages, lambda data: bool(BENCHMARK_TRACES.search(data)))
        for shortest, longest, straight, loops in DEFAULT_QUOTAS:
            fitting = [record for record in miner.records if shortest <= record.length <= longest]
            records += sample_evenly(
                (record for record in fitting if not record.is_loop), straight, rng
            )
            records += sample_evenly((record for record in fitting if record.is_loop), loops, rng)
    write(output / "default.parquet", split_by_program(records, share=0.08))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["gcc-x86", "default"])
    parser.add_argument("work", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--hold-out", type=Path, nargs="*", default=[], help="drop their blocks")
    arguments = parser.parse_args()
    gc.disable()  # millions of records, and no cycles among them
    held_out = Miner(Filter(), print)
    for file in arguments.hold_out:
        held_out.add(file, file.name)
    build = gcc_x86 if arguments.model == "gcc-x86" else default
    build(arguments.work, arguments.output, held_out.records)


if __name__ == "__main__":
    main()
