"""The kernels that encode and decode Examples, against protobuf's own."""

import math

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tensorflow.core.example import example_pb2, feature_pb2

import beam_tfio as tfio
from beam_tfio import _kernels
from beam_tfio.columns.conversion._to_python import to_python
from beam_tfio.examples import _scan
from beam_tfio.examples._decode import decode_examples, decode_with_kernels, decode_with_protobuf
from beam_tfio.examples._encode import encode_examples
from beam_tfio.examples._payloads import Payloads
from beam_tfio.records._framing import frame
from tests.fuzz import check_examples, made_up_examples
from tests.support.oracles import example, fill_feature, flipped, sequence_example

VALUES = {
    "int64": st.integers(-(2**63), 2**63 - 1) | st.integers(0, 300),
    "float": st.floats(width=32, allow_nan=False),
    "bytes": st.binary(max_size=5) | st.binary(min_size=120, max_size=135),
}
TYPES = {"int64": pa.int64(), "float": pa.float32(), "bytes": pa.large_binary()}


@st.composite
def tables(draw, sequences=False):
    """The row count, and for each column its kind, whether it is a feature list, and its values."""
    length = draw(st.integers(1, 6))
    columns = {}
    for name in draw(st.sets(st.text(max_size=4) | st.just("n" * 130), max_size=4)):
        kind, is_sequence = draw(st.sampled_from(sorted(VALUES))), sequences and draw(st.booleans())
        cell = st.none() | st.lists(VALUES[kind], max_size=4)
        cell = st.none() | st.lists(cell, max_size=3) if is_sequence else cell
        columns[name] = kind, is_sequence, draw(st.lists(cell, min_size=length, max_size=length))
    return length, columns


def messages_of(length, columns):
    messages = [example_pb2.SequenceExample() for _ in range(length)]
    for row, message in enumerate(messages):
        message.context.SetInParent()
        for name, (kind, is_sequence, cells) in columns.items():
            if is_sequence:
                message.feature_lists.SetInParent()
            if cells[row] is not None and is_sequence:
                steps = message.feature_lists.feature_list[name]
                for step in cells[row]:
                    fill_feature(steps.feature.add(), step, kind)
            elif cells[row] is not None:
                fill_feature(message.context.feature[name], cells[row], kind)
    return messages


@pytest.fixture(
    autouse=True, scope="module", params=[math.inf, -math.inf], ids=["compiled", "plain"]
)
def _compiling(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_kernels, "_plain_seconds", request.param)
        yield


def binary(payloads):
    return Payloads.of(list(payloads))


def as_python(columns):
    return {name: to_python(column) for name, column in columns.items()}


@settings(max_examples=300)
@given(tables(sequences=True))
def test_the_encoder_equals_protobuf_and_decoding_inverts_it(table):
    length, columns = table
    arrays = {
        name: pa.array(cells, pa.list_(pa.list_(TYPES[kind]) if is_sequence else TYPES[kind]))
        for name, (kind, is_sequence, cells) in columns.items()
    }
    encoded = list(encode_examples(arrays, length))
    expected = messages_of(length, columns)
    assert [example_pb2.SequenceExample.FromString(p) for p in encoded] == expected
    assert [len(p) for p in encoded] == [message.ByteSize() for message in expected]
    present = {name: cells for name, (_, _, cells) in columns.items() if cells != [None] * length}
    assert as_python(decode_examples(binary(encoded))) == present


def assert_both_ways_equal_protobuf(length, columns):
    arrays = {
        name: pa.array(cells, pa.list_(TYPES[kind])) for name, (kind, _, cells) in columns.items()
    }
    expected = messages_of(length, columns)
    encoded = encode_examples(arrays, length)
    assert [example_pb2.SequenceExample.FromString(record) for record in encoded] == expected
    decoded = decode_examples(binary([message.SerializeToString() for message in expected]))
    assert as_python(decoded) == {name: cells for name, (_, _, cells) in columns.items()}


def test_integers_on_both_sides_of_every_bit_keep_their_values_alone_and_in_lists():
    numbers = [
        sign * ((1 << bits) - less) for bits in range(63) for less in (0, 1) for sign in (1, -1)
    ]
    lone, runs = [[n] for n in numbers], [numbers[i : i + 5] for i in range(len(numbers))]
    columns = {"lone": ("int64", False, lone), "runs": ("int64", False, runs)}
    assert_both_ways_equal_protobuf(len(numbers), columns)


def test_keys_that_differ_in_one_byte_or_only_in_length_stay_apart():
    names = {"k" * at + "x" + "k" * (size - at - 1) for size in range(1, 31) for at in range(size)}
    names |= {letter * size for letter in "k\0" for size in range(31)}
    columns = {name: ("int64", False, [[i], [-i]]) for i, name in enumerate(sorted(names))}
    assert_both_ways_equal_protobuf(2, columns)


@pytest.mark.parametrize("kind", ["bytes", "float", "int64"])
@pytest.mark.parametrize("key_size", [0, 1, 16, 17, *range(108, 121)])
def test_lone_values_on_both_sides_of_a_one_byte_length_spare_the_next_record(kind, key_size):
    values = {
        "bytes": [b"\xff" * size for size in [*range(130), *range(130, -1, -1)]],
        "float": [0.5, -1.25] * 9,
        "int64": [-1, *(1 << bits for bits in range(0, 63, 7))],
    }[kind]
    cells = [[value] for value in values]
    assert_both_ways_equal_protobuf(len(cells), {"k" * key_size: (kind, False, cells)})


@pytest.mark.parametrize("length", [30, 31, 32, 33, 62, 63, 200])
def test_columns_of_every_density_keep_their_rows(length):
    values = {"int64": int, "float": float, "bytes": lambda row: b"x" * row}
    columns = {
        f"{kind}{gap}": (
            kind,
            False,
            [None if row % gap else [value(row)] for row in range(length)],
        )
        for kind, value in values.items()
        for gap in (1, 2, 7)
    }
    assert_both_ways_equal_protobuf(length, columns)


@settings(max_examples=200)
@given(tables(sequences=True), st.integers(0, 2))
def test_a_slice_decodes_as_protobuf_does_and_lone_values_lose_only_their_lists(table, skipped):
    records = [b"\x0a\x00"] * skipped + [m.SerializeToString() for m in messages_of(*table)]
    payloads = Payloads.of(frame(records).slice(skipped, len(records)))
    expected = decode_with_protobuf(payloads)
    assert decode_with_kernels(payloads) == expected
    for name, column in decode_with_kernels(payloads, as_values=expected.keys()).items():
        column.validate(full=True)
        if column != expected[name]:
            lists = [None if value is None else [value] for value in column.to_pylist()]
            assert lists == expected[name].to_pylist()


@pytest.mark.parametrize(
    "original",
    [
        example(a=[1, 300, -1], b=[1.5, 2.5], c=[b"x", b"yz"], d=None, e=[]),
        sequence_example({"id": 2}, steps=[[1.0], [2.0, 3.0]], words=[[b"a"], []]),
    ],
    ids=["Example", "SequenceExample"],
)
def test_damaged_messages_get_protobuf_s_values_or_its_refusal(original):
    damaged = [
        flipped(original, i, bits) for i in range(len(original)) for bits in (1, 2, 8, 0x10, 0x80)
    ]
    cut_short = [original[:cut] for cut in range(len(original))]
    outcomes = [check_examples([original, bad, original]) for bad in damaged + cut_short]
    assert 30 < sum(outcomes) < len(outcomes) - 30


@settings(max_examples=300)
@given(st.binary(max_size=60))
def test_made_up_messages_get_protobuf_s_values_or_its_refusal(recipe):
    check_examples(made_up_examples(recipe))


def test_more_features_and_cells_than_the_first_guess_has_room_for(monkeypatch):
    monkeypatch.setattr(_scan, "_FIRST_COLUMNS", 2)
    monkeypatch.setattr(_scan, "_FIRST_CELLS", 3)
    payloads = binary([example(**{f"f{i}": [i, row] for i in range(row, 40)}) for row in range(9)])
    assert decode_with_kernels(payloads) == decode_with_protobuf(payloads)


def test_unusual_but_valid_encodings():
    unpacked = b"\x0a\x0d\x0a\x0b\x0a\x01a\x12\x06\x1a\x04\x08\x01\x08\x02"
    merged = example(a=[7]) + example(a=[8], b=[9])
    assert example_pb2.Example.FromString(unpacked).features.feature["a"].int64_list.value == [1, 2]
    columns = decode_examples(binary([unpacked, merged, b"", example(a=[1.5])] * 5))
    assert as_python(columns) == {
        "a": [[1, 2], [8], None, [1.5]] * 5,
        "b": [None, [9], None, None] * 5,
    }


def test_feature_lists_are_never_dropped():
    payloads = binary(
        [example(id=1)] * 20 + [sequence_example({"id": 2}, steps=[[1.0], [2.0, 3.0]])]
    )
    assert to_python(decode_examples(payloads)["steps"])[-2:] == [None, [[1.0], [2.0, 3.0]]]


def test_another_message_that_parses_as_an_example_is_recognised(corpus):
    (statistics,) = tfio.read_records(corpus / "records" / "tfx-stats-no-extension")
    with pytest.raises(tfio.DataError, match="not an Example"):
        decode_examples(binary([statistics] * 20))


def test_the_corpus_decodes_the_same_both_ways(corpus, corpus_manifest):
    for records in corpus_manifest["records"]:
        if records["message_kind"] == "tf.Example":
            payloads = binary(list(tfio.read_records(corpus / records["path"])))
            assert decode_with_kernels(payloads) == decode_with_protobuf(payloads)


def in_this_order(features):
    """An Example whose map entries lie as given, which may repeat a key."""
    entries = b"".join(
        feature_pb2.Features(feature={key: {"int64_list": {"value": [value]}}}).SerializeToString()
        for key, value in features
    )
    return b"\x0a" + bytes([len(entries)]) + entries


KEYS = st.lists(st.sampled_from(["a", "b", "ab", "ba", ""]), max_size=4)


@given(KEYS, KEYS, st.integers(0, 19))
@settings(max_examples=300)
def test_one_record_whose_keys_differ_from_the_rest(usual, odd, place):
    payloads = [
        in_this_order((key, row + 20 * i) for i, key in enumerate(odd if row == place else usual))
        for row in range(20)
    ]
    features = [example_pb2.Example.FromString(payload).features.feature for payload in payloads]
    assert as_python(decode_examples(binary(payloads))) == {
        key: [list(row[key].int64_list.value) if key in row else None for row in features]
        for key in {*usual, *odd}
    }
