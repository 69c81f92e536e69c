"""Delta and Iceberg tables, written and read by their own libraries."""

import json
from pathlib import Path

import deltalake
import pyarrow as pa
import pyarrow.compute as pc
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.expressions import And, GreaterThanOrEqual, LessThan
from pyiceberg.types import LongType, StringType


def by_id(rows):
    rows = rows.to_pylist() if isinstance(rows, pa.Table) else rows
    return sorted(rows, key=lambda row: row["id"])


class Delta:
    def __init__(self, directory, rows, partition_by=None):
        self.path = str(Path(directory).resolve())
        deltalake.write_deltalake(self.path, rows, partition_by=partition_by)

    @property
    def table(self):
        return deltalake.DeltaTable(self.path)

    @property
    def version(self):
        return self.table.version()

    def rows(self, version=None):
        return by_id(pa.table(deltalake.DeltaTable(self.path, version).scan().read_all()))

    def schema(self):
        return pa.schema(self.table.schema().to_arrow())

    def insert(self, rows):
        deltalake.write_deltalake(self.path, rows, mode="append")

    def delete(self, first, stop):
        self.table.delete(f"id >= {first} AND id < {stop}")

    def update(self, first, stop):
        self.table.update({"x": "x + 1"}, predicate=f"id >= {first} AND id < {stop}")

    def compact(self):
        self.table.optimize.compact()
        self.table.create_checkpoint()

    def change_schema(self, number):
        self.table.alter.add_columns(deltalake.Field(f"new{number}", "string"))


class Iceberg:
    def __init__(self, directory, rows, partition_by=None):
        self.path = str(Path(directory).resolve())
        catalog = SqlCatalog(
            "test", uri=f"sqlite:///{self.path}.db", warehouse=f"file://{self.path}"
        )
        catalog.create_namespace("db")
        self.table = catalog.create_table("db.t", rows.schema, location=f"file://{self.path}")
        for key in partition_by or ():
            self.table.update_spec().add_identity(key).commit()
        if len(rows):
            self.insert(rows)

    @property
    def version(self):
        return self.table.current_snapshot().snapshot_id

    def rows(self, version=None):
        return by_id(self.table.scan(snapshot_id=version).to_arrow())

    def schema(self):
        return self.table.schema().as_arrow()

    def insert(self, rows):
        self.table.append(rows)

    def delete(self, first, stop):
        self.table.delete(_between(first, stop))

    def update(self, first, stop):
        rows = self.table.scan(_between(first, stop)).to_arrow()
        rows = rows.set_column(rows.column_names.index("x"), "x", pc.add(rows["x"], 1))
        self.table.overwrite(rows, _between(first, stop))

    def compact(self):
        self.table.overwrite(self.table.scan().to_arrow())

    def change_schema(self, number):
        """Renames, widens, and drops a column whose name then comes back with no values."""
        schema = self.table.schema()
        with self.table.update_schema() as update:
            if number % 3 == 0:
                update.rename_column(
                    f"point.{schema.find_type('point').fields[0].name}", f"a{number}"
                )
                update.add_column(("point", f"b{number}"), StringType())
            elif number % 3 == 1:
                update.update_column("small", LongType())
            else:
                update.delete_column("text")
        if number % 3 == 2:
            self.table.update_schema().add_column("text", StringType()).commit()


def _between(first, stop):
    return And(GreaterThanOrEqual("id", first), LessThan("id", stop))


def delta_commit(table, version, *actions):
    """For what the library can read and not write."""
    log = Path(table, "_delta_log")
    log.mkdir(parents=True, exist_ok=True)
    (log / f"{version:020}.json").write_text("".join(json.dumps(one) + "\n" for one in actions))


def delta_start(fields, features=(), partitions=(), **configuration):
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": list(features), "writerFeatures": list(features)}
    fields = [{"nullable": True, "metadata": {}} | field for field in fields]
    metadata = {
        "id": "t",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": list(partitions),
        "configuration": configuration,
    }
    return {"protocol": protocol}, {"metaData": metadata}


def delta_add(table, path, **more):
    size = Path(table, path).stat().st_size
    usual = {"size": size, "modificationTime": 1, "dataChange": True, "partitionValues": {}}
    return {"add": usual | {"path": path} | more}
