import fnmatch
import json
import os
import zlib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import beam_tfio as tfio
from beam_tfio.records._manifest import Manifest
from tests.fuzz import check_framing, check_manifest
from tests.support.oracles import flipped, framed, numbered, write
from tests.support.shards import write_set

SHARDS = [numbered(30)[:10], numbered(30)[10:20], numbered(30)[20:]]
NAME = "_data-SSSSS-of-NNNNN.manifest.json"


@pytest.fixture
def shards(tmp_path, small_segments):
    return [Path(url) for url in write_set(tmp_path / "data", SHARDS)]


def test_the_format_of_version_1(tmp_path):
    write_set(tmp_path / "data", [[b"a", b"b"]])
    data = framed([b"a", b"b"])
    assert not fnmatch.fnmatch(NAME, "data*")
    assert json.loads((tmp_path / NAME).read_text()) == {
        "format": "beam-tfio-manifest",
        "version": 1,
        "file_format": "tfrecord",
        "records": 2,
        "schema": None,
        "shards": [
            {
                "name": "data-00000-of-00001",
                "records": 2,
                "size": 34,
                "codec": "none",
                "tail": data[-8:].hex(),
                "segments": [[0, 0, 0, zlib.crc32(data)]],
            }
        ],
    }


@pytest.mark.parametrize("pattern", ["", "data-*", "data*", "*", "**", "d?ta-0000[0-2]*"])
def test_a_missing_shard_is_reported(tmp_path, shards, pattern):
    shards[1].unlink()
    with pytest.raises(tfio.ManifestError, match="data-00001-of-00003 is missing"):
        tfio.read_records(tmp_path / pattern)
    assert list(tfio.read_records(tmp_path / pattern, on_corrupt="skip")) == SHARDS[0] + SHARDS[2]


def test_a_set_that_is_wholly_missing_is_reported(tmp_path, shards):
    write(tmp_path / "other", [b"x"])
    for shard in shards:
        shard.unlink()
    with pytest.raises(tfio.ManifestError, match="is missing"):
        tfio.read_records(tmp_path)
    assert list(tfio.read_records(tmp_path / "oth*")) == [b"x"]


def test_a_pattern_for_part_of_a_set_does_not_miss_the_rest(tmp_path, shards):
    shards[1].unlink()
    assert list(tfio.read_records(tmp_path / "data-00000*")) == SHARDS[0]


@pytest.mark.parametrize("records", [0, 4])
@pytest.mark.parametrize("by_name", [False, True])
def test_a_plain_shard_cut_between_records_is_caught(tmp_path, shards, records, by_name):
    shards[1].write_bytes(framed(SHARDS[1][:records]))
    with pytest.raises(tfio.ManifestError, match="data-00001-of-00003 has changed"):
        tfio.read_records(shards[1] if by_name else tmp_path)


def test_sound_records_of_the_same_size_in_place_of_others_are_caught(tmp_path, shards):
    shards[0].write_bytes(framed([SHARDS[1][0], *SHARDS[0][1:]]))
    with pytest.raises(tfio.ManifestError, match="differs from its manifest"):
        list(tfio.read_records(tmp_path))


def test_a_flipped_byte_is_still_located(tmp_path, shards):
    shards[0].write_bytes(flipped(shards[0].read_bytes(), 8 * 29 + 14))
    with pytest.raises(tfio.CorruptRecordError, match="record 9 at offset 232"):
        list(tfio.read_records(tmp_path))


def test_no_flipped_byte_in_a_manifest_changes_the_records(tmp_path, small_segments):
    write_set(tmp_path / "data", SHARDS[:1], "gzip")
    original = (tmp_path / NAME).read_bytes()
    for position in range(len(original)):
        (tmp_path / NAME).write_bytes(flipped(original, position))
        try:
            assert list(tfio.read_records(tmp_path)) == SHARDS[0]
        except tfio.BeamTfioError as error:
            assert "data-" in str(error)  # noqa: PT017


def test_a_newer_version_asks_for_an_upgrade(tmp_path, shards):
    path = tmp_path / NAME
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 2}))
    with pytest.raises(tfio.NewerFormatError, match="Upgrade"):
        tfio.read_records(tmp_path)


def test_fields_added_by_a_later_release_are_ignored(tmp_path, shards):
    document = json.loads((tmp_path / NAME).read_text()) | {"created": "today"}
    assert len(Manifest.from_json(json.dumps(document).encode(), "url").shards) == 3


def test_a_set_can_be_moved(tmp_path, shards):
    os.rename(tmp_path, moved := tmp_path.with_name(tmp_path.name + "-moved"))
    assert list(tfio.read_records(moved)) == numbered(30)


@settings(max_examples=200)
@given(st.binary(max_size=200))
def test_the_fuzz_targets_still_run(data):
    assert check_framing(data) >= 0
    assert check_manifest(data) in (True, False)
