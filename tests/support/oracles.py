"""The formats, written the slow and obvious way, with none of the package's code."""

import bz2
import gzip
import json
import lzma
import struct
import zlib
from pathlib import Path

import crcmod.predefined
import zstandard

_crc32c = crcmod.predefined.mkPredefinedCrcFun("crc-32c")

COMPRESS = {
    "none": bytes,
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "zstd": zstandard.ZstdCompressor(write_checksum=True).compress,
    "bzip2": bz2.compress,
    "xz": lzma.compress,
}
DECOMPRESS = {
    "none": bytes,
    "gzip": gzip.decompress,
    "zlib": zlib.decompress,
    "zstd": lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data),
    "bzip2": bz2.decompress,
    "xz": lzma.decompress,
}


def checksum(data):
    crc = _crc32c(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def header(length):
    return struct.pack("<Q", length) + checksum(struct.pack("<Q", length))


def framed(records):
    return b"".join(header(len(record)) + record + checksum(record) for record in records)


def unframed(data):
    records, position = [], 0
    while position < len(data):
        (length,) = struct.unpack_from("<Q", data, position)
        record = data[position + 12 : position + 12 + length]
        assert data[position : position + 16 + length] == framed([record])
        records.append(record)
        position += 16 + length
    return records


def flipped(data, position, bits=0x01):
    return data[:position] + bytes([data[position] ^ bits]) + data[position + 1 :]


def numbered(count, size=0):
    return [(b"record %06d" % index).ljust(size, b".") for index in range(count)]


def write(path, records, codec="none"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(COMPRESS[codec](framed(records)))
    return str(path)


def json_lines(directory, glob):
    paths = sorted(Path(directory).glob(glob))
    return [json.loads(line) for path in paths for line in path.read_bytes().splitlines()]


def example(**features):
    """A serialized tf.train.Example. None gives a Feature with no kind."""
    from tensorflow.core.example import example_pb2

    message = example_pb2.Example()
    message.features.SetInParent()
    for name, values in features.items():
        fill_feature(message.features.feature[name], values)
    return message.SerializeToString(deterministic=True)


def sequence_example(context, **feature_lists):
    from tensorflow.core.example import example_pb2

    message = example_pb2.SequenceExample()
    for name, values in context.items():
        fill_feature(message.context.feature[name], values)
    for name, steps in feature_lists.items():
        message.feature_lists.feature_list[name].SetInParent()
        for values in steps:
            fill_feature(message.feature_lists.feature_list[name].feature.add(), values)
    return message.SerializeToString(deterministic=True)


def fill_feature(feature, values, kind=None):
    feature.SetInParent()
    if values is not None:
        values = values if isinstance(values, list) else [values]
        kind = (
            kind
            or {bytes: "bytes", float: "float", int: "int64"}[type(values[0]) if values else int]
        )
        getattr(feature, f"{kind}_list").SetInParent()
        getattr(feature, f"{kind}_list").value.extend(values)
