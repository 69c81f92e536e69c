"""Writing a set of shards the way a sink does, with no pipeline."""

import dataclasses

from beam_tfio.records._framing import frame
from beam_tfio.records._manifest import Manifest
from beam_tfio.records._writer import RecordFormat
from beam_tfio.storage._codecs import Compression
from beam_tfio.storage._commit import commit, plan
from beam_tfio.storage._location import Location
from beam_tfio.storage._shard_names import ShardNames
from beam_tfio.storage._shard_writer import RollingWriter, ShardLimits


def stage(prefix, shards, codec="none", options=None):
    """Returns the arguments for `commit`."""
    names = ShardNames(Location(prefix, options))
    written = []
    for records in shards:
        writer = RollingWriter(names, RecordFormat(Compression(codec)), ShardLimits())
        for record in records:
            writer.write(frame([record]))
        written += writer.close(even_if_empty=True)
    moves = plan(names, written)
    listed = tuple(dataclasses.replace(step.shard, name=step.final_name) for step in moves)
    return names, moves, Manifest("tfrecord", listed).to_json()


def write_set(prefix, shards, codec="none", options=None):
    return commit(*stage(prefix, shards, codec, options))
