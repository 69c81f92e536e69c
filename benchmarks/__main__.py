import argparse
import os
import tempfile
from pathlib import Path

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

from benchmarks import (
    commands,
    events,
    layouts,
    nightly,
    prediction,
    real_models,
    records,
    rehearsal,
    remote,
    scale,
    scoring,
    shaped,
    steps,
    tables,
    training,
)
from benchmarks.harness import Setting, describe_machine, report

MODULES = shaped, training, prediction, scoring, steps, records, tables, events, layouts, commands
WORKLOADS = {name: make for module in MODULES for name, make in module.WORKLOADS.items()}
# These print tables of their own.
SURVEYS = {"scale": scale.survey, "scale-shapes": scale.shaped_survey, "s3": remote.survey}
SURVEYS |= layouts.SURVEYS | nightly.SURVEYS | training.SURVEYS | real_models.SURVEYS
SURVEYS |= rehearsal.SURVEYS
NAMES = [*WORKLOADS, *SURVEYS]
SURVEYS |= real_models.SINGLE_MODELS  # `real-models` runs them all.


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("names", nargs="*", help=f"default: all of {', '.join(NAMES)}")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every row count")
    parser.add_argument(
        "--repeats", type=int, default=3, help="the best of at least this many runs counts"
    )
    parser.add_argument(
        "--data", type=Path, help="keeps the generated inputs here, for the next run"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(WORKLOADS) - set(SURVEYS):
        parser.error(f"unknown workloads: {', '.join(unknown)}")
    print(describe_machine(), flush=True)
    with tempfile.TemporaryDirectory(prefix="beam-tfio-bench-") as scratch:
        data = (arguments.data or Path(scratch)) / f"scale-{arguments.scale}"
        data.mkdir(parents=True, exist_ok=True)
        setting = Setting(data, Path(scratch), arguments.scale, arguments.repeats)
        for name in arguments.names or NAMES:
            if name in SURVEYS:
                SURVEYS[name](setting)
            else:
                report(name, WORKLOADS[name](setting), setting)


main()
