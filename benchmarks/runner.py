"""Run benchmark suites, print their tables and write the results as JSON."""

import argparse
import json
import math
import multiprocessing
import os
import platform
import shutil
import sys
import tempfile
import textwrap
import time
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from benchmarks.chart import render_chart
from benchmarks.context import DATA_LAYOUT, MODES, WORKER_COUNT, Context
from benchmarks.suites import SUITE_ENVIRONMENTS, SUITES, Record, load_suite

_PACKAGES = ("growvec", "gensim", "numba", "numpy", "ray", "scipy")
_PEER_FLAGS = {"word2vec.c": "word2vec", "pWord2Vec": "pword2vec", "fastText": "fasttext"}
_BLAS_OVERRIDES = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
"""These variables would restrict a peer's BLAS to the kernels of an older processor."""


def main(argv: list[str] | None = None) -> int:
    """Return the exit status: 1 if a suite failed. A failure does not stop the later suites."""
    arguments = parse_arguments(argv)
    suites = {}
    results = {
        "started_at": datetime.now(UTC).isoformat(timespec="seconds"),
        "machine": describe_machine(),
        "versions": collect_versions(),
        "options": {
            "scale": arguments.scale,
            "modes": arguments.modes,
            "workers": WORKER_COUNT,
            "peer_programs": arguments.peer_programs,
        },
        "suites": suites,
    }
    with tempfile.TemporaryDirectory() as cache_directory:
        for name in arguments.suites:
            print(f"\n## {name}", flush=True)
            with tempfile.TemporaryDirectory() as work_directory:
                context = Context(
                    data_directory=arguments.data.resolve(),
                    cache_directory=Path(cache_directory),
                    work_directory=Path(work_directory),
                    scale=arguments.scale,
                    modes=tuple(arguments.modes),
                    peer_programs=arguments.peer_programs,
                )
                suites[name] = run_suite_process(name, context)
            if arguments.output:
                arguments.output.write_text(json.dumps(results, indent=1) + "\n", "utf8")
            if name == "training" and arguments.chart and suites[name]["status"] == "passed":
                arguments.chart.write_text(render_chart(suites[name]["records"]), "utf8")
    failed_names = [name for name, suite in suites.items() if suite["status"] == "failed"]
    if failed_names:
        print(f"failed suites: {', '.join(failed_names)}", file=sys.stderr)
        return 1
    return 0


def parse_arguments(argv: list[str] | None) -> argparse.Namespace:
    suite_list = textwrap.fill(f"Suites: {', '.join(SUITES)}", break_on_hyphens=False)
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog=f"{suite_list}\n\n{DATA_LAYOUT}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "suites", nargs="+", choices=["all", *SUITES], metavar="SUITE", help="a suite name, or all"
    )
    parser.add_argument("--data", type=Path, required=True, metavar="DIRECTORY", help="see below")
    parser.add_argument("--output", type=Path, metavar="FILE", help="a new JSON file")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="an SVG of the training suite")
    parser.add_argument("--scale", type=float, default=1.0, help="the fraction of input to use")
    parser.add_argument(
        "--modes", nargs="+", choices=MODES, default=list(MODES), help="for multi-mode suites"
    )
    for name, flag in _PEER_FLAGS.items():
        parser.add_argument(
            f"--{flag}", metavar="PATH", help=f"add this {name} executable to the training suite"
        )
    arguments = parser.parse_args(argv)

    if "all" in arguments.suites:
        arguments.suites = list(SUITES)
    if not 0 < arguments.scale <= 1:
        parser.error(f"--scale must be greater than 0 and at most 1, got {arguments.scale}")
    if not arguments.data.is_dir():
        parser.error(f"--data={arguments.data} is not a directory")
    if arguments.chart and "training" not in arguments.suites:
        parser.error("--chart requires the training suite")
    # Existing results may have taken hours to measure.
    if arguments.output and arguments.output.exists():
        parser.error(f"--output={arguments.output} already exists")
    for path in (arguments.output, arguments.chart):
        if path and not path.parent.is_dir():
            parser.error(f"cannot write {path}: {path.parent} is not a directory")
    arguments.peer_programs = {}
    for name, flag in _PEER_FLAGS.items():
        if program := getattr(arguments, flag):
            if not shutil.which(program):
                parser.error(f"--{flag}={program} is not an executable")
            arguments.peer_programs[name] = program
    return arguments


def run_suite_process(name: str, context: Context) -> Record:
    """Run a suite in a new process, which isolates its peak memory, signals and Ray connection."""
    records_path = context.work_directory / "records.jsonl"
    records_path.touch()
    process = multiprocessing.get_context("spawn").Process(
        target=run_suite, args=(name, context, records_path)
    )
    start_time = time.perf_counter()
    process.start()
    process.join()
    return {
        "status": "passed" if process.exitcode == 0 else "failed",
        "seconds": time.perf_counter() - start_time,
        "records": [json.loads(line) for line in records_path.read_text("utf8").splitlines()],
    }


def run_suite(name: str, context: Context, records_path: Path) -> None:
    """Print each record as a Markdown table row, and append it to `records_path`."""
    for variable in _BLAS_OVERRIDES:
        os.environ.pop(variable, None)
    os.environ.update(SUITE_ENVIRONMENTS.get(name, {}))
    columns = None
    with records_path.open("w", encoding="utf8", buffering=1) as file:
        for raw_record in load_suite(name)(context):
            record = {key: convert_to_json(value) for key, value in raw_record.items()}
            print(json.dumps(record), file=file)
            if list(record) != columns:
                columns = list(record)
                print(f"\n{format_row(columns)}\n{format_row(['---'] * len(columns))}")
            print(format_row(record.values()), flush=True)


def convert_to_json(value):
    """Convert a NumPy scalar to a Python one, and NaN or infinity to None."""
    if hasattr(value, "item"):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value


def format_row(values) -> str:
    return f"| {' | '.join(map(format_cell, values))} |"


def format_cell(value) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return str(value)


def describe_machine() -> Record:
    return {
        "platform": platform.platform(),
        "processor": read_processor_name(),
        "cpu_count": os.cpu_count(),
        "memory_bytes": os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
    }


def read_processor_name() -> str:
    cpu_info = Path("/proc/cpuinfo")
    if cpu_info.exists():
        for line in cpu_info.read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def collect_versions() -> dict[str, str | None]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            versions[package] = None
    return versions
