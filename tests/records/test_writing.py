import gc
import subprocess
import sys
import zlib

import pytest
import tensorflow as tf

import beam_tfio as tfio
from tests.support.faulty import Hook
from tests.support.oracles import DECOMPRESS, framed, numbered, unframed

RECORDS = [b"", *numbered(3000, 3000)]


def write(path, records=RECORDS, **options):
    with tfio.RecordWriter(path, **options) as writer:
        for record in records:
            writer.write(record)
    return path


@pytest.mark.parametrize("spelling", ["", "GZIP", "ZLIB"])
def test_tensorflow_and_we_read_each_other(tmp_path, spelling):
    ours = write(tmp_path / "ours", compression_type=spelling)
    assert list(tf.data.TFRecordDataset(str(ours), spelling).as_numpy_iterator()) == RECORDS
    with tf.io.TFRecordWriter(str(tmp_path / "theirs"), spelling) as writer:
        for record in RECORDS:
            writer.write(record)
    assert list(tfio.read_records(tmp_path / "theirs", compression_type=spelling)) == RECORDS


@pytest.mark.parametrize(
    ("name", "codec"),
    {
        "a": "none",
        "gz": "none",
        "a.GZ": "gzip",
        "a.deflate": "zlib",
        "a.zst": "zstd",
        "a.bz2": "bzip2",
        "a.xz": "xz",
    }.items(),
)
def test_auto_follows_the_extension(tmp_path, name, codec):
    assert DECOMPRESS[codec](write(tmp_path / name, numbered(9)).read_bytes()) == framed(
        numbered(9)
    )


@pytest.mark.parametrize("options_class", [tf.io.TFRecordOptions, tfio.ZlibOptions])
def test_zlib_options_reach_zlib(tmp_path, options_class):
    options = options_class(
        "ZLIB", compression_level=7, window_bits=10, mem_level=3, compression_strategy=zlib.Z_RLE
    )
    path = write(tmp_path / "data", numbered(500), compression_type=options)
    expected = zlib.compressobj(7, zlib.DEFLATED, 10, 3, zlib.Z_RLE)
    assert path.read_bytes() == expected.compress(framed(numbered(500))) + expected.flush()
    assert list(tfio.read_records(path, compression_type=options)) == numbered(500)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"compression_level": 5}, "not compressed"),
        ({"compression_type": "gzip", "compression_level": 10}, "from -1 to 9"),
        ({"compression_type": tfio.ZlibOptions("ZLIB", window_bits=-15)}, "window_bits"),
    ],
)
def test_wrong_compression_options_create_nothing(tmp_path, options, message):
    with pytest.raises(tfio.OptionError, match=message):
        tfio.RecordWriter(tmp_path / "data", **options)
    assert not list(tmp_path.iterdir())


def test_messages_are_accepted_and_text_is_not(tmp_path):
    theirs = tf.train.Example(features={"feature": {"a": {"int64_list": {"value": [1]}}}})
    ours = tfio.Example.FromString(theirs.SerializeToString())
    path = write(tmp_path / "data", [theirs, ours, bytearray(b"x")])
    assert unframed(path.read_bytes()) == [theirs.SerializeToString()] * 2 + [b"x"]
    with pytest.raises(tfio.DataError, match="got str"):
        write(tmp_path / "data", ["text"])


def test_an_exception_leaves_the_earlier_file_and_nothing_else(store):
    url = store.put("data", b"earlier")

    def fail_while_open():
        with tfio.RecordWriter(url, storage_options=store.options) as writer:
            # Enough to start an upload, except that the GCS emulator cannot cancel one.
            for record in RECORDS[:9] if url.startswith("gs:") else RECORDS:
                writer.write(record)
            writer.flush()
            raise KeyError

    with pytest.raises(KeyError):
        fail_while_open()
    gc.collect()
    assert store.names() == ["data"]
    assert store.get("data") == b"earlier"


def test_a_writer_that_is_dropped_publishes_nothing(store):
    tfio.RecordWriter(store.url("data"), storage_options=store.options).write(b"x")
    gc.collect()
    assert "data" not in store.names()


def test_after_a_failed_write_close_does_not_publish_the_rest(faulty, monkeypatch):
    writer = tfio.RecordWriter(faulty.url("data"))
    writer.write(b"lost")
    with monkeypatch.context() as patch:
        patch.setattr("tests.support.faulty.FaultyFile.write", lambda self, data: 1 / 0)
        with pytest.raises(tfio.StorageError):
            writer.flush()
    with pytest.raises(tfio.StorageError, match="earlier error"):
        writer.close()
    assert not [call for call, _ in Hook.calls if call == "copy"]


def test_closing_twice_is_fine_and_writing_after_is_not(tmp_path):
    with tfio.RecordWriter(tmp_path / "new" / "folder" / "data") as writer:
        writer.close()
    with pytest.raises(tfio.BeamTfioError, match="is closed"):
        writer.write(b"late")
    assert (tmp_path / "new" / "folder" / "data").read_bytes() == b""


def test_without_isal_zlib_takes_over(tmp_path):
    script = f"""
import sys; sys.modules["isal"] = None
import beam_tfio
with beam_tfio.RecordWriter({str(tmp_path / "data.gz")!r}) as writer:
    writer.write(b"x")
assert list(beam_tfio.read_records({str(tmp_path)!r})) == [b"x"]
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert DECOMPRESS["gzip"]((tmp_path / "data.gz").read_bytes()) == framed([b"x"])
