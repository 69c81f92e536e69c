import argparse
import os
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from benchmarks import events, prediction, records, tables
from benchmarks.harness import Setting, describe_machine, report

WORKLOADS = prediction.WORKLOADS | records.WORKLOADS | tables.WORKLOADS | events.WORKLOADS


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(WORKLOADS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every row count")
    parser.add_argument(
        "--repeats", type=int, default=3, help="the best of at least this many runs counts"
    )
    parser.add_argument(
        "--data", type=Path, help="keeps the generated inputs here, for the next run"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory(prefix="beam-tfio-bench-") as scratch:
        data = (arguments.data or Path(scratch)) / f"scale-{arguments.scale}"
        data.mkdir(parents=True, exist_ok=True)
        setting = Setting(data, Path(scratch), arguments.scale, arguments.repeats)
        for name in arguments.names or WORKLOADS:
            report(name, WORKLOADS[name](setting), setting)


main()
