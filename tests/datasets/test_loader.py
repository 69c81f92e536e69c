"""Batches for several hosts, resuming, and mixtures."""

import collections
import decimal
import json
import pickle
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import beam_tfio as tfio
from beam_tfio.datasets.access import _rows
from tests.datasets.test_dataset import ROWS, sets  # noqa: F401
from tests.support.tables import as_parquet

KINDS = st.sampled_from(["ours", "foreign", "parquet", "csv"])
SEEDS = st.none() | st.integers(0, 9)


@pytest.fixture(autouse=True)
def _small_windows(monkeypatch):
    monkeypatch.setattr(_rows, "SHUFFLE_BYTES", 150_000)


@pytest.fixture(scope="module")
def top(sets):  # noqa: F811
    return sets


def ids(batches):
    return [batch["id"].to_pylist() for batch in batches]


def flat(lists):
    return [one for some in lists for one in some]


def numbered(path, first, count):
    pq.write_table(pa.table({"id": pa.array(range(first, first + count), "int64")}), path, 7)
    return tfio.open_dataset(path)


@settings(max_examples=60)
@given(
    rows=st.integers(0, 200),
    hosts=st.integers(1, 9),
    size=st.integers(1, 17),
    seed=SEEDS,
    epoch=st.integers(0, 3),
    drops=st.booleans(),
)
@example(rows=2692, hosts=8, size=16, seed=0, epoch=0, drops=False)
@example(rows=33, hosts=2, size=16, seed=None, epoch=0, drops=False)
def test_shares_are_disjoint_and_in_step_and_resume_after_any_batch(
    tmp_path_factory, rows, hosts, size, seed, epoch, drops
):
    data = numbered(tmp_path_factory.mktemp("rows") / "in.parquet", 0, rows)

    def loader(host):
        return data.batches(
            size, shuffle=seed, shard=(host, hosts), epoch=epoch, drop_remainder=drops
        )

    shares = [ids(loader(host)) for host in range(hosts)]
    assert {len(share) for share in shares} == {loader(0).batch_count}
    seen = flat(flat(shares))
    if drops:
        assert len(set(seen)) == len(seen) == rows // hosts // size * size * hosts
        assert {len(batch) for batch in flat(shares)} <= {size}
    else:
        assert sorted(seen) == list(range(rows))
        assert all(len(batch) == size for share in shares for batch in share[:-2])
        assert all(flat(shares)) or size == 1 or rows < hosts
    count = len(shares[0])
    for taken in {1, count // 2, count - 1, count} & set(range(count + 1)):
        resumed = loader(0)
        resumed.load_state_dict(loader(hosts - 1).state_dict() | {"batches": taken})
        assert ids(resumed) == shares[0][taken:]


@settings(max_examples=16)
@given(kind=KINDS, seed=SEEDS, host=st.integers(0, 2), taken=st.integers(0, 21))
def test_every_kind_of_file_resumes_with_exactly_the_rest(top, kind, seed, host, taken):
    def loader(**more):
        return tfio.open_dataset(top / kind).batches(48, shuffle=seed, shard=(host, 3), **more)

    first = loader()
    for _ in range(taken):
        next(first)
    state = json.dumps(first.state_dict())
    second = loader(columns=["id"])
    second.load_state_dict(json.loads(state))
    assert ids(second) == ids(first)
    assert len(state) < 250


def test_resuming_reads_no_part_that_is_passed(top, monkeypatch):
    loader = tfio.open_dataset(top / "ours").batches(10, shuffle=0)
    loader.load_state_dict(loader.state_dict() | {"batches": 295})
    read = []
    stored = _rows.RowReader._stored
    monkeypatch.setattr(_rows.RowReader, "_stored", lambda *a: read.append(1) or stored(*a))
    assert len(flat(ids(loader))) == 50
    assert len(read) <= 14 < ROWS // 70


def test_the_order_of_version_1_of_the_state_never_changes(tmp_path):
    data = numbered(tmp_path / "in.parquet", 0, 1000)
    assert ids(data.batches(6, shuffle=1, epoch=2, shard=(1, 3)))[0] == [
        696,
        310,
        902,
        743,
        68,
        417,
    ]


def test_a_state_is_for_its_own_data_and_arguments(top, tmp_path):
    data = tfio.open_dataset(top / "ours")
    state = data.batches(10, shuffle=0).state_dict()
    copy = shutil.copytree(top / "ours", tmp_path / "copy")
    tfio.open_dataset(copy).batches(10, shuffle=0).load_state_dict(state)
    for loader, message in (
        (tfio.open_dataset(top / "parquet").batches(10, shuffle=0), "other data"),
        (data.batches(10, shuffle=0, epoch=1), "epoch=0"),
        (data.batches(10, shuffle=0, shard=(0, 2)), "hosts=1"),
        (data.batches(11, shuffle=0), "batch_size=10"),
    ):
        with pytest.raises(tfio.OptionError, match=message):
            loader.load_state_dict(state)
    with pytest.raises(tfio.NewerFormatError):
        data.batches(10, shuffle=0).load_state_dict(state | {"version": 2})


@pytest.mark.parametrize("group_rows", [2000, 50])
def test_each_share_of_a_sorted_set_is_a_fair_sample(tmp_path, group_rows):
    pq.write_table(pa.table({"id": [0] * 1000 + [1] * 1000}), tmp_path / "in.parquet", group_rows)
    for seed in range(3):
        labels = flat(ids(tfio.open_dataset(tmp_path).batches(100, shuffle=seed, shard=(0, 2))))
        assert sum(labels) == pytest.approx(500, abs=20)


def test_tensorflow_s_hosts_never_overlap_whatever_each_has_read(top):
    data = tfio.open_dataset(top / "ours")

    def seen(dataset):
        return flat(batch["id"].numpy().tolist() for batch in dataset)

    hosts = [data.to_tf_dataset(64, columns=["id"], shuffle=3, shard=(i, 2)) for i in range(2)]
    first, second = seen(hosts[0]), seen(hosts[0])
    assert first != second
    assert sorted(second + seen(hosts[1])) == list(range(ROWS))
    arguments = {
        "columns": ["id"],
        "shuffle": 3,
        "shard": (0, 2),
        "epoch": 4,
        "drop_remainder": True,
    }
    fixed = data.to_tf_dataset(64, **arguments)
    assert seen(fixed) == seen(fixed) == flat(ids(data.batches(64, **arguments)))


def test_a_decimal_is_filled_with_a_whole_number(tmp_path):
    amounts = pa.array([decimal.Decimal("1.25"), None], pa.decimal128(12, 2))
    data = tfio.open_dataset(as_parquet(tmp_path / "in.parquet", amount=amounts))
    (batch,) = data.to_tf_dataset(2, fill={"amount": 0})
    assert batch["amount"].numpy().tolist() == [b"1.25", b"0.00"]


@settings(max_examples=20)
@given(
    weights=st.lists(st.floats(0.05, 5), min_size=3, max_size=3),
    hosts=st.integers(1, 3),
    seed=SEEDS,
    taken=st.integers(0, 9),
)
def test_a_mixture_keeps_its_weights_and_resumes(tmp_path_factory, weights, hosts, seed, taken):
    directory = tmp_path_factory.mktemp("sets")
    sizes = 900, 30, 600
    parts = [numbered(directory / f"{i}.parquet", 1000 * i, size) for i, size in enumerate(sizes)]
    mixture = pickle.loads(pickle.dumps(tfio.mix(zip(parts, weights, strict=True), seed=1)))

    def loader(host, epoch):
        return mixture.batches(50, shuffle=seed, shard=(host, hosts), epoch=epoch)

    epochs = [[ids(loader(host, epoch)) for host in range(hosts)] for epoch in range(2)]
    assert {len(share) for share in epochs[0]} == {loader(0, 0).batch_count}
    times_seen = collections.Counter(flat(flat(flat(epochs))))
    for index, (size, weight) in enumerate(zip(sizes, weights, strict=True)):
        times = [times_seen[1000 * index + row] for row in range(size)]
        assert sum(times) == pytest.approx(2 * sum(sizes) * weight / sum(weights), abs=2 * hosts)
        assert max(times) - min(times) <= 1
    resumed = loader(0, 1)
    resumed.load_state_dict(resumed.state_dict() | {"batches": taken})
    assert ids(resumed) == epochs[1][0][taken:]


def test_a_mixture_has_the_columns_of_all_sets_and_refuses_other_weights(tmp_path):
    first = numbered(tmp_path / "a.parquet", 0, 2)
    second = tfio.open_dataset(as_parquet(tmp_path / "b.parquet", id=[7, 7], text=["x", "x"]))
    loader = tfio.mix([(first, 1), (second, 1)]).batches(4)
    rows = sorted(next(loader).to_pylist(), key=lambda row: row["id"])
    assert [row["text"] for row in rows] == [None, None, "x", "x"]
    with pytest.raises(tfio.OptionError, match="other data"):
        tfio.mix([(first, 1), (second, 2)]).batches(4).load_state_dict(loader.state_dict())
    for wrong in [], [(first, 0)], [first]:
        with pytest.raises(tfio.OptionError, match="weights above 0"):
            tfio.mix(wrong)
