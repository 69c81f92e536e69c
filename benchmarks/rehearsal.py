"""What does not spread over a cluster's workers, at sizes that cannot be run here."""

import contextlib
import functools
import json
import os
import pickle
import subprocess
import sys
import time
from collections import defaultdict

import numpy as np
import psutil
import tensorflow as tf

from beam_tfio.records._framing import frame
from beam_tfio.steps import _shuffle
from beam_tfio.steps._step import MAIN, Context, Workers
from benchmarks import inputs
from benchmarks.commands import COMMAND

INPUTS = {"100k": (100_000, 1 << 20), "1m": (1_000_000, 1 << 20), "10tb": (10_000, 10**9)}
# A sync follows the plain job, with one file in a hundred added.
MODES = {
    "plain": [],
    "synced": ["--sync"],
    "shuffled": ["--shuffle"],
    "partitioned": ["--partition-by=day"],
    "resumed": ["--resume"],
}


def _small_model(setting):
    def serve(examples):
        return {
            "y": 2 * tf.io.parse_example(examples, {"x": tf.io.FixedLenFeature([], "float32")})["x"]
        }

    function = tf.function(serve, input_signature=[tf.TensorSpec([None], tf.string)])
    return setting.made(
        "rehearsal-model", lambda path: tf.saved_model.save(tf.Module(), path, function)
    )


def rehearse(name, command, setting):
    files, file_bytes = INPUTS[name]
    files = setting.rows(files)
    scratch = setting.empty_directory()
    start = [command]
    if command == "predict":
        start += [f"--model={_small_model(setting)}", "--keep=day"]
    print(f"\n{command} on {files:,} files of {file_bytes:,} bytes")
    print("  Seconds, requests and MiB read, of the launcher, the matching and the commit")
    for mode, flags in MODES.items():
        if command == "predict" and mode == "shuffled":
            continue
        job = {
            "files": files + files // 100 * (mode == "synced"),
            "file_bytes": file_bytes,
            "scratch": str(scratch),
            "arguments": [*start, *flags],
        }
        done = subprocess.run(
            [sys.executable, "-m", "benchmarks.scripts.rehearse", json.dumps(job)],
            capture_output=True,
            text=True,
            env=os.environ | {"NO_GCE_CHECK": "true"},
        )
        if done.returncode:
            raise SystemExit(done.stderr)
        facts = json.loads(done.stdout.splitlines()[-1])
        steps = " | ".join(
            f"{step['seconds']:5.1f} {step['requests']:7,} {step['bytes'] >> 20:3}"
            for step in (facts["launch"], facts["match"], facts["commit"])
        )
        print(
            f"  {mode:<12}{steps} | launcher {facts['launch']['peak']:,} MiB, any step "
            f"{facts['commit']['peak']:,} MiB, graph {facts['graph'] / 1e3:.0f} kB, element "
            f"{facts['element'] / 1e6:.1f} MB, side input {facts['side input'] / 1e6:.0f} MB, "
            f"{facts['shards']:,} shards",
            flush=True,
        )


def _hashes_in_first_group(count, groups, chance):
    """Undoes SplitMix64 for places in the first range. One hash in ten is a copy."""
    state = chance.integers(0, (1 << 64) // groups, count, np.uint64)
    state[::10] = state[1::10][: len(state[::10])]
    for shift, factor in (31, 0x94D049BB133111EB), (27, 0xBF58476D1CE4E5B9), (30, 1):
        state ^= (state >> np.uint64(shift)) ^ (state >> np.uint64(2 * shift))
        state *= np.uint64(pow(factor, -1, 1 << 64))
    return state


def _shuffle_seconds_per_gib(total_bytes):
    """Each stage runs on one worker's share, and every piece is pickled as for a shuffle."""
    chance = np.random.default_rng(0)
    step = _shuffle.Shuffle().for_workers(Workers(parallelism=64))
    block = frame([chance.bytes(1008) for _ in range(1000)])

    def shipped(piece):
        return pickle.loads(pickle.dumps(piece))

    def per_gib(work, nbytes):
        started = time.process_time()
        work()
        return (time.process_time() - started) * (1 << 30) / nbytes

    def hash_and_deal():
        running = step.start(is_tolerant=False)
        results = [one for _ in range(240) for one in running.process(block, Context())]
        for result in [*results, *running.finish()]:
            if result.output == MAIN:
                shipped(result.values[0])

    small = block.slice(0, 100)
    count = total_bytes // step.groups // small.nbytes
    hashes = _hashes_in_first_group(count * 100, step.groups, chance).reshape(count, 100)
    first_bucket = []

    def scatter():
        detours = defaultdict(list)
        pieces = (_shuffle.Piece(small, some) for some in hashes)
        for key, piece, is_detour in _shuffle.scatter(pieces, step.groups, total_bytes):
            piece = shipped(piece)
            if is_detour:
                detours[key].append(piece)
            elif key == 0:
                first_bucket.append(piece)
        # A group gets as many copies from all groups as it sends to them.
        received = [piece for some in detours.values() for piece in some]
        for piece in received:
            piece.hashes = piece.hashes // np.uint64(step.groups)
        for _, piece in _shuffle.to_buckets(received, total_bytes):
            shipped(piece)

    seconds = per_gib(hash_and_deal, 240 * block.nbytes) + per_gib(scatter, count * small.nbytes)
    bucket_bytes = sum(piece.rows.nbytes for piece in first_bucket)
    return seconds + per_gib(lambda: list(step.sort(0, first_bucket)), bucket_bytes)


def shuffle_cost(setting):
    print("\nshuffle-cost: CPU seconds for each GiB, of records of 1 kB, a tenth of them copies")
    for name, total_bytes in ("1 GiB", 1 << 30), ("1 TiB", 1 << 40):
        print(
            f"  {name}  {min(_shuffle_seconds_per_gib(total_bytes) for _ in range(2)):.2f}",
            flush=True,
        )


def large_model(setting):
    def save(path):
        module = tf.Module()
        module.weights = [tf.Variable(tf.random.normal([4000, 4000]) / 64) for _ in range(8)]

        def serve(examples):
            values = tf.strings.length(examples)[:, None] * tf.ones([1, 4000], tf.int32)
            values = tf.cast(values, tf.float32)
            for weights in module.weights:
                values = tf.tanh(values @ weights)
            return {"y": values[:, 0]}

        function = tf.function(serve, input_signature=[tf.TensorSpec([None], tf.string)])
        tf.saved_model.save(module, path, function)

    rows = setting.rows(16_000)
    records = (bytes(index % 50) for index in range(rows))
    source = setting.made("large-model-input", lambda path: inputs.write_shards(path, records, ""))
    job = ["predict", "--model", setting.made("large-model", save), "--input", source]
    job += ["--feed=raw", "--workers=4", "--engine=tensorflow", "--redistribute"]
    print(f"\nlarge-model: {rows:,} rows, four worker processes, and a model of 512 MB")
    for name, flags in ("four copies", []), ("--large-model", ["--large-model"]):
        output = "--output", setting.empty_directory() / "out"
        started = time.perf_counter()
        process = psutil.Popen([COMMAND, *job, *output, *flags], stdout=subprocess.DEVNULL)
        peaks = defaultdict(int)
        while process.poll() is None:
            time.sleep(0.5)
            with contextlib.suppress(psutil.Error):
                for child in process.children(recursive=True):
                    peaks[child.pid] = max(peaks[child.pid], child.memory_info().rss >> 20)
        assert process.returncode == 0
        rate = rows / (time.perf_counter() - started)
        print(
            f"  {name:<16}{rate:6.0f} rows/s; the workers' peak MiB: {sorted(peaks.values())}",
            flush=True,
        )


SURVEYS = {
    f"rehearse-{command}-{name}": functools.partial(rehearse, name, command)
    for name in INPUTS
    for command in ("convert", "predict")
}
SURVEYS |= {"shuffle-cost": shuffle_cost, "large-model": large_model}
