"""Any sequence of jobs and changes to the input, against a small model that is kept in memory.

After each job, the output equals the model's; or the job was refused, and nothing has changed. The
output is read with the standard library alone. SEQUENCES=2000 gives a long search.
"""

import contextlib
import itertools
import json
import os
import shutil
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    rule,
    run_state_machine_as_test,
)

import beam_tfio as tfio
from beam_tfio.datasets.writing._publishing import commit_delivery
from beam_tfio.jobs.launch._run import JobResult, Launch
from beam_tfio.steps._step import Workers
from beam_tfio.steps.resuming._checkpoints import Checkpoints
from beam_tfio.steps.resuming._resumable_job import DoneTask, prepare_to_resume
from beam_tfio.steps.resuming._tasks import TaskRunner, tasks_of
from beam_tfio.storage.shards import _commit
from tests.support.models import export_doubler
from tests.support.running import cli

DAYS = 1, 2, 3
CONTENTS = st.tuples(
    st.lists(st.sampled_from(DAYS), min_size=1, max_size=3),
    st.sampled_from(["plain"] * 4 + ["bad row", "new column", "text"]),
)
FILTERS = st.sampled_from([None, None, None, 1, 2])
STOPS = st.sampled_from([None, None, None, "at a checkpoint", "in the commit"])
ANY = st.integers(0, 99)


def calls(*choices):
    """Each choice is a weight, a method's name, and a strategy for each of its arguments."""
    weighted = [(name, *rest) for weight, name, *rest in choices for _ in range(weight)]
    return st.sampled_from(weighted).flatmap(lambda one: st.tuples(st.just(one[0]), *one[1:]))


CHANGES = calls(
    (6, "add", CONTENTS),
    (4, "correct", ANY, CONTENTS),
    (2, "remove", ANY),
    (2, "rename", ANY),
    (2, "move_the_folder"),
    (1, "change_the_model"),
    (1, "delete_a_shard", ANY),
)
JOBS = calls(
    (4, "sync", FILTERS, STOPS),
    (4, "append", FILTERS, st.booleans(), STOPS),
    (3, "overwrite", FILTERS, st.sampled_from([None, None, None, 2]), STOPS),
    (1, "rewrite_in_place", st.integers(0, 4)),
    (1, "compact", st.sampled_from(["1MiB", "300"])),
)


class KilledError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class Content:
    """One version of one input file. No two have a row's id in common."""

    rows: tuple
    bad_line: str | None = None

    @property
    def has_text(self):
        return any(row["code"] == "007" for row in self.rows)


@dataclass
class Done:
    """That a job has read a file."""

    name: str
    content: Content
    day: int | None
    ids: set = field(default_factory=set)
    """Its rows in the output."""


class Nights(RuleBasedStateMachine):
    models = None
    outcomes = None

    def __init__(self):
        super().__init__()
        self.home = Path.cwd()
        self.top = Path(tempfile.mkdtemp(dir=self.home))
        os.chdir(self.top)
        self.numbers = itertools.count(1)
        self.folder = Path("in0")
        self.files = {}
        self.rows = {}
        self.failures = set()
        self.done = []
        self.sets = {}
        self.factor = 2
        self.factors_used = set()
        self.dropped = set()
        self.perhaps_dropped = set()
        self.is_damaged = False
        self.is_intricate = False
        """Whether a job may rightly be refused, for a reason that the model does not follow."""

    def teardown(self):
        try:
            if self.files and sys.exception() is None:
                self.sync(None, None)  # So that each sequence is also held against a fresh run.
        finally:
            os.chdir(self.home)
            shutil.rmtree(self.top)

    @initialize(
        splits=st.booleans(),
        partitions=st.booleans(),
        failures=st.booleans(),
        predicts=st.sampled_from([False, False, False, True]),
        first=CONTENTS,
    )
    def start(self, splits, partitions, failures, predicts, first):
        self.has_splits = splits and not predicts
        self.has_partitions = partitions
        self.has_failures = failures
        self.predicts = predicts
        self.folder.mkdir()
        # This file never changes. By it, a folder that has moved is recognised.
        self.write("a.csv", ([*DAYS, *DAYS], "plain"))
        self.add(first)
        self.append(None, False, None)

    def write(self, name, drawn):
        days, kind = drawn
        extra = {"z": 9} if kind == "new column" else {}
        code = "007" if kind == "text" else "7"
        ids = [next(self.numbers) for _ in days]
        rows = [
            {"id": i, "day": d, "x": i, "code": code} | extra
            for i, d in zip(ids, days, strict=True)
        ]
        lines = [",".join(rows[0]), *(",".join(map(str, row.values())) for row in rows)]
        bad_line = f"{ids[0]},1,1,7,too,many" if kind == "bad row" and self.has_failures else None
        (self.folder / name).write_text("\n".join([*lines, *filter(None, [bad_line])]) + "\n")
        # Two writes within one tick of the clock would have one version.
        os.utime(self.folder / name, (ids[0], ids[0]))
        self.files[name] = Content(tuple(rows), bad_line)

    @rule(changes=st.lists(CHANGES, min_size=1, max_size=2), job=JOBS)
    def night(self, changes, job):
        """One rule, since Hypothesis switches some of several rules off for a whole sequence."""
        for name, *arguments in changes:
            if name in ("correct", "rename", "remove") and len(self.files) == 1:
                continue
            getattr(self, name)(*arguments)
        getattr(self, job[0])(*job[1:])

    def choose(self, number):
        names = sorted(self.files)[1:]
        return names[number % len(names)]

    def add(self, drawn):
        self.write(f"f{next(self.numbers)}.csv", drawn)

    def correct(self, number, drawn):
        self.write(self.choose(number), drawn)

    def rename(self, number):
        old, new = self.choose(number), f"f{next(self.numbers)}.csv"
        (self.folder / old).rename(self.folder / new)
        self.files[new] = self.files.pop(old)

    def remove(self, number):
        name = self.choose(number)
        (self.folder / name).unlink()
        del self.files[name]

    def move_the_folder(self):
        self.folder = self.folder.rename(f"in{next(self.numbers)}")

    def change_the_model(self):
        self.factor = 5 - self.factor

    def delete_a_shard(self, number):
        if not shards():
            return
        shard = shards()[number % len(shards())]
        for row in rows_in(shard):
            del self.rows[row["id"]]
        shard.unlink()
        self.is_damaged = True

    def append(self, day, allows, stop):
        with_rows = [done for done in self.done if done.ids]
        has_changed = any(self.name_now(d) and self.content_now(d) != d.content for d in with_rows)
        is_gone = any(not self.name_now(done) for done in with_rows)
        finished = {done.content for done in self.done if done.ids or done.day == day}
        new = {name: one for name, one in self.files.items() if one not in finished}
        is_new_model = self.predicts and new and self.done and self.factor not in self.factors_used
        must_refuse = self.is_damaged or has_changed or (is_gone and not allows)
        flags = ["--allow-missing-inputs", *["--allow-new-model"] * self.predicts] * allows
        may_refuse = must_refuse or (is_new_model and not allows) or self.types_differ()
        if self.job(["--append", *flags], day, stop, may_refuse=may_refuse):
            assert not must_refuse
            assert allows or not is_new_model or self.is_intricate
            self.note_names()
            self.take(new, day)
        self.check()

    def sync(self, day, stop):
        may_refuse = bool(self.dropped or self.perhaps_dropped)
        if not self.job(["--sync"], day, stop, may_refuse=may_refuse, is_never_intricate=True):
            self.check()
            return
        self.start_afresh()
        self.take(self.files, day)
        present = {row["id"] for shard in shards() for row in rows_in(shard)}
        for lost in self.dropped | (self.perhaps_dropped - present):
            self.rows.pop(lost, None)
        self.is_intricate = may_refuse
        self.check(is_fresh=not may_refuse)

    def overwrite(self, day, limit, stop):
        flags = ["--overwrite", *["--limit", limit] * bool(limit)]
        stop = None if limit else stop
        day = None if limit else day
        if not self.job(flags, day, stop, may_refuse=self.has_partitions and bool(self.done)):
            self.check()
            return
        if self.has_partitions:
            self.replace_partitions(day, limit)
        else:
            self.start_afresh()
            self.dropped, self.perhaps_dropped, self.is_intricate = set(), set(), False
        if limit:
            first = self.files["a.csv"]
            self.take({"a.csv": Content(first.rows[:limit])}, "limited")
            self.is_intricate = True
        else:
            self.take(self.files, day)
        self.check()

    def rewrite_in_place(self, remainder):
        prefix = "p-a" if self.has_splits else "p"
        pattern = f"out/*/{prefix}-*" if self.has_partitions else f"out/{prefix}-*"
        given = {row["id"] for shard in Path().glob(pattern) for row in rows_in(shard)}
        command = ["convert", "--input", pattern, "--output", f"out/{prefix}", "--overwrite"]
        command += ["--where", f"id % 5 != {remainder}", *self.layout]
        may_refuse = self.is_damaged or self.is_intricate or not given
        if self.attempt("rewrite", command, may_refuse=may_refuse):
            lost = {one for one in given if one % 5 == remainder}
            self.dropped |= lost
            self.rows = {one: row for one, row in self.rows.items() if one not in lost}
            self.is_intricate |= self.is_damaged
            if self.is_damaged:
                self.perhaps_dropped |= {one for done in self.done for one in done.ids}
        self.check()

    def compact(self, size):
        before = len(shards())
        command = ["compact", "out/p", "--shard-size", size]
        if self.attempt("compact", command, may_refuse=self.is_damaged or self.is_intricate):
            assert len(shards()) <= before
        self.check()

    @property
    def layout(self):
        return ["--format", "jsonl", *["--partition-by", "day"] * self.has_partitions]

    def job(self, flags, day, stop, *, may_refuse, is_never_intricate=False):
        """Returns whether it went through."""
        command = ["convert", "--add", f"y=x*{self.factor}"]
        if self.predicts:
            command = ["predict", "--model", self.models[self.factor], "--keep", "*"]
        command += ["--input", self.folder, "--output", "out/p", *self.layout, *flags]
        command += ["--where", f"day = {day}"] * bool(day)
        command += ["--split", "a=0.5,b=0.5", "--split-by", "id"] * self.has_splits
        command += ["--max-errors", 99] * self.has_failures
        may_refuse = may_refuse or (self.is_intricate and not is_never_intricate)
        if stop:
            command += ["--resume", "--checkpoint-interval", "0.000001"]
            before = stored()
            with killed(stop), contextlib.suppress(KilledError):
                return self.attempt(flags[0], command, may_refuse=may_refuse)
            self.outcomes[f"killed {stop}"] += 1
            if stop == "in the commit":
                assert cli("recover", "out/p").status == 0
                return True
            assert stored() == before
        return self.attempt(flags[0], command, may_refuse=may_refuse)

    def attempt(self, kind, command, *, may_refuse):
        before = stored()
        ran = cli(*command)
        self.outcomes[f"{kind} {'refused' if ran.status else 'done'}"] += 1
        if ran.status:
            assert may_refuse, ran.err
            assert stored() == before, ran.err
            cli("recover", "out/p", "--discard")
        return not ran.status

    def name_now(self, done):
        """A file that has both another name and another content is another file."""
        if done.name in self.files:
            return done.name
        return next((name for name, one in self.files.items() if one == done.content), None)

    def content_now(self, done):
        return self.files[self.name_now(done)]

    def note_names(self):
        for done in self.done:
            done.name = self.name_now(done) or done.name

    def types_differ(self):
        contents = [*self.files.values(), *(done.content for done in self.done)]
        return any(content.has_text for content in contents)

    def start_afresh(self):
        self.rows, self.failures, self.done, self.factors_used = {}, set(), [], set()
        self.is_damaged = False

    def replace_partitions(self, day, limit):
        self.note_names()
        written = {day} if day else set(DAYS[:limit])
        for done in self.done:
            is_read = done.name == "a.csv" if limit else done.name in self.files
            is_remade = is_read and (done.day == "limited" if limit else day in (None, done.day))
            lost = {
                i
                for i in done.ids
                if is_remade or (i in self.rows and self.rows[i]["day"] in written)
            }
            self.rows = {one: row for one, row in self.rows.items() if one not in lost}
            done.ids -= lost
        is_simple = not day and not limit
        self.done = [
            done for done in self.done if done.ids or (not is_simple and done.day is not None)
        ]
        self.perhaps_dropped |= self.dropped
        self.dropped = set()
        if is_simple:
            self.start_afresh()
            self.perhaps_dropped = set()
        self.is_intricate = not is_simple

    def take(self, files, day):
        for name, content in files.items():
            rows = [row for row in content.rows if day in (None, "limited", row["day"])]
            self.rows |= {row["id"]: row | {"y": row["x"] * self.factor} for row in rows}
            self.done.append(Done(name, content, day, {row["id"] for row in rows}))
            self.failures |= {content.bad_line} - {None}
            self.factors_used.add(self.factor)

    def check(self, *, is_fresh=False):
        found = [row for shard in shards() for row in rows_in(shard)]
        expected = sorted(self.rows.values(), key=by_id)
        assert list(map(as_text, sorted(found, key=by_id))) == list(map(as_text, expected))
        for shard in shards():
            for row in rows_in(shard):
                name = shard.name.split("-0")[0]
                assert self.sets.setdefault(row["id"], name) == name
        failures = [row["instance"] for p in Path("out").glob("p.failures-*") for row in rows_in(p)]
        if is_fresh:
            has_text = any(content.has_text for content in self.files.values())
            assert {type(row["code"]) for row in found} == {str if has_text else int}
            assert sorted(failures) == sorted(self.failures)
        elif not self.is_intricate:
            assert set(failures) == self.failures
        if found and not self.is_damaged and not self.is_intricate:
            assert cli("verify", "out").status == 0
            assert len(list(tfio.open_dataset("out"))) == len(found)


def by_id(row):
    return row["id"]


def as_text(row):
    """A model gives 4.0 for 4. A column that a file lacks is null, or absent."""
    numbers = {"x": int(row["x"]), "y": int(row["y"])}
    return {name: str(value) for name, value in (row | numbers).items() if value is not None}


def shards():
    return sorted(Path("out").rglob("p-*"))


def rows_in(shard):
    key, _, value = shard.parent.name.partition("=")
    keys = {key: int(value)} if value else {}
    return [json.loads(line) | keys for line in shard.read_text().splitlines()]


def stored():
    visible = (p for p in Path("out").rglob("*") if not any(n[0] == "." for n in p.parts))
    return {path: path.read_bytes() for path in visible if path.is_file()}


@contextlib.contextmanager
def killed(when):
    owner, name = (Checkpoints, "save") if when == "at a checkpoint" else (_commit, "move_all")
    original = getattr(owner, name)

    def and_then_die(*arguments):
        original(*arguments)
        raise KilledError

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, and_then_die)
        try:
            yield
        except RuntimeError as error:  # Beam wraps what a DoFn raises.
            if "KilledError" not in str(error):
                raise


def run_in_a_plain_loop(patch):
    """Beam takes nine tenths of so small a job's time. A resumable job's own loop can do without."""
    with_beam = Launch.run

    def run(launch, job, prefix, interval):
        if any(step.needs_all_rows for step in job.steps):
            return with_beam(launch, job, prefix, interval)
        resumable = prepare_to_resume(job, 1)
        runner = TaskRunner(resumable, interval or 60, Workers())
        done = []
        try:
            for task in tasks_of(resumable.scan.files, 1):
                fragments = [fragment for group in task.groups for fragment in group]
                done.append(
                    DoneTask(task.place, runner.run(task), resumable.scan.inputs_of(fragments))
                )
        finally:
            runner.stop()
        commit_delivery(resumable.pending, resumable.plan_commit(done))
        return JobResult(1.0)

    patch.setattr(Launch, "run", run)


def search(tmp_path, monkeypatch, sequences):
    monkeypatch.chdir(tmp_path)
    models = {factor: export_doubler(tmp_path / f"m{factor}", float(factor)) for factor in (2, 3)}
    monkeypatch.setattr(Nights, "models", models)
    monkeypatch.setattr(Nights, "outcomes", Counter())
    options = settings(
        max_examples=sequences,
        stateful_step_count=6,
        deadline=None,
        database=None,
        derandomize=False,
        suppress_health_check=list(HealthCheck),
        phases=[Phase.generate],
    )
    run_state_machine_as_test(seed(int(os.environ.get("SEED", "0")))(Nights), settings=options)
    print(dict(sorted(Nights.outcomes.items())))
    assert Nights.outcomes["--sync done"]


@pytest.mark.timeout(0)
def test_sequences_in_a_plain_loop(tmp_path, monkeypatch):
    run_in_a_plain_loop(monkeypatch)
    search(tmp_path, monkeypatch, int(os.environ.get("SEQUENCES", "15")))


@pytest.mark.slow
@pytest.mark.timeout(0)
def test_sequences_on_beam(tmp_path, monkeypatch):
    search(tmp_path, monkeypatch, int(os.environ.get("SEQUENCES", "20")))
