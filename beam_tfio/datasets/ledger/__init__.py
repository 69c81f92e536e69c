"""The ledger, which records the input files and the job that produced each shard.

Each output has one ledger. An entry links a group of input files to the shards that hold their rows
and their failures. The ledger does not know which file went to which of those shards, so an entry
is the smallest unit that can be redone. A commit changes the ledger together with the shards.

A *set* is the shards that share a name pattern, such as those of `data-train`. A *place* is one
folder of a set: its top folder or a partition. A *mark* is a checksum by which an input file is
recognised after it has moved. The `place` column of an input file is unrelated to a set's places:
`ListedInput` describes it.

Appending and syncing compare the ledger with the input before any row is read (`_comparison.py`).
Overwriting removes from the ledger what the new rows replace (`_overwriting.py`). docs/ledger.md
describes the stored form.
"""
