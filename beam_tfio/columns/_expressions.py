"""SQL expressions over a batch's columns, which DuckDB evaluates.

DuckDB is given only the columns that an expression names, as an Arrow table. Each thread has its
own connection. Two differences between Arrow and DuckDB need care. DuckDB has no text functions for
bytes, so `_bytes_used_as_text` chooses the bytes columns to pass as text. DuckDB also computes most
times in microseconds, so an expression that would lose nanoseconds is refused.
"""

import contextlib
import functools
import json
import re
import threading
from collections.abc import Iterable, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from beam_tfio._errors import DataError, OptionError
from beam_tfio._extras import import_extra
from beam_tfio.columns._batch import RowBatch
from beam_tfio.columns._conform import cast
from beam_tfio.columns._literals import is_plain, names_beside_unusual_literals
from beam_tfio.columns._schema import canonical, leaf_type, map_leaves
from beam_tfio.columns._time_precision import names_used_in_full

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_CONFIG = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "enable_external_access": False,
    "threads": 1,  # The runner decides how many cores are used.
}
_OF_THE_MOMENT = re.compile(
    r"\b(current_(date|time|timestamp)|localtime(stamp)?)\b"
    r"|\b(now|today|random|uuid\w*|\w*current_\w+|transaction_timestamp)\s*\(",
    re.IGNORECASE,
)
_threads = threading.local()


class Expression:
    """An SQL expression.

    An invalid expression raises OptionError. A valid one that fails on a value raises DataError.
    """

    def __init__(self, text: str) -> None:
        if not isinstance(text, str):
            raise OptionError(f'An expression is SQL text, such as "x > 0"; got {text!r}.')
        self.text = text
        try:
            _duckdb().SQLExpression(text)
        except _duckdb().Error as error:
            raise OptionError(f"{text!r} is not an SQL expression: {_reason(error)}.") from None
        if _leaves_columns_unnamed(text):
            raise OptionError(
                f"{text!r} chooses columns with COLUMNS or by number. Name each column instead."
            )

    @property
    def depends_on_the_moment(self) -> bool:
        """Whether the text appears to use the clock or a random value, as `now()` does."""
        return bool(_OF_THE_MOMENT.search(self.text))

    def mentions(self, names: Iterable[str]) -> list[str]:
        """Those of the column names that occur as words in the expression's text."""
        text = self.text.replace('""', '"')
        lower = text.lower()
        found = [name for name in names if _has_word(lower, name.lower())]
        # DuckDB ignores case, so it cannot tell the columns `id` and `ID` apart. If the text has
        # the exact spelling of one of them, leave the other out.
        written = {name.lower() for name in found if _has_word(text, name)}
        return [name for name in found if _has_word(text, name) or name.lower() not in written]

    def evaluate(self, rows: RowBatch) -> pa.Array:
        duckdb = _duckdb()
        mentioned = {name: rows.columns[name] for name in self.mentions(rows.columns)}
        columns = {
            name: cast(column, map_leaves(column.type, _for_duckdb))
            for name, column in rows.with_columns(mentioned).typed().columns.items()
        }
        for name in _bytes_used_as_text(self.text, tuple(pa.table(columns).schema)):
            columns[name] = self._as_text(name, columns[name])
        table = pa.table(columns or {"": pa.nulls(len(rows))})
        try:
            expression = duckdb.SQLExpression(_checked(self.text, tuple(table.schema)))
            (result,) = pa.table(_connection().from_arrow(table).project(expression)).columns
        except (duckdb.DataError, duckdb.InvalidInputException) as error:
            raise DataError(f"{self.text!r} fails: {_reason(error)}.") from None
        except (duckdb.Error, ValueError) as error:
            raise OptionError(
                f"Cannot evaluate {self.text!r}: {_reason(error)}. The columns are: "
                f"{', '.join(rows.columns)}."
            ) from None
        self._refuse_lost_nanoseconds(columns, leaf_type(result.type)[1])
        try:
            return cast(result.combine_chunks(), canonical(map_leaves(result.type, _from_duckdb)))
        except (DataError, pa.ArrowInvalid) as error:
            raise DataError(f"{self.text!r} fails: {error}.") from None

    def _refuse_lost_nanoseconds(self, columns: dict[str, pa.Array], result: pa.DataType) -> None:
        gives_microseconds = pa.types.is_interval(result) or getattr(result, "unit", None) == "us"
        for name, column in columns.items():
            try:
                cast(column, _as_counted(column.type, gives_microseconds))
            except (DataError, pa.ArrowInvalid):
                tree = _statement(_with_dotted_names_quoted(self.text, columns))
                if name.lower() in names_used_in_full(tree):
                    raise DataError(
                        f"{self.text!r} would lose the nanoseconds of {name!r}. To drop them, "
                        f"cast it first, as in {name}::TIMESTAMP. To keep them, use MapBatches (--map)."
                    ) from None

    def _as_text(self, name: str, column: pa.Array) -> pa.Array:
        try:
            return column.cast(_with_text_leaves(column.type))
        except pa.ArrowInvalid:
            raise DataError(f"{self.text!r} takes {name!r} as text, and it is not UTF-8.") from None

    def tree(self) -> Any:
        """The syntax tree from DuckDB's parser, in its JSON form."""
        return _statement(self.text)["statements"][0]["node"]["select_list"][0]

    @classmethod
    def of_tree(cls, tree: object) -> "Expression":
        statement = _statement("1")
        statement["statements"][0]["node"]["select_list"] = [tree]
        return cls(_call("json_deserialize_sql", json.dumps(statement)).removeprefix("SELECT "))

    def mask(self, rows: RowBatch) -> pa.Array:
        result = self.evaluate(rows)
        if result.type not in (pa.bool_(), pa.null()):
            raise OptionError(
                f"{self.text!r} gives {result.type}, and a condition must be true or false. Compare "
                "it with something."
            )
        return result.cast(pa.bool_()).fill_null(False)


def all_of(conditions: Sequence[str]) -> str | None:
    """One condition that holds where all of these do. None if there are none."""
    texts = [Expression(condition).text for condition in conditions]
    if len(texts) == 1:
        return texts[0]
    # The line break ends any comment.
    return " AND ".join(f"({text}\n)" for text in texts) or None


@functools.lru_cache(256)
def _checked(text: str, fields: tuple[pa.Field, ...]) -> str:
    """Checks the expression against these columns, and returns the text to give to DuckDB.

    The result is cached, because the check costs as much as evaluating a block.
    """
    names = [field.name for field in fields]
    if len({name.lower() for name in names}) < len(names):
        raise ValueError("two of its columns' names differ only in case, so rename one first")
    text = _with_dotted_names_quoted(text, names)
    # The value of an aggregate or a window function would depend on the batch. DuckDB refuses both
    # in a filter, so the expression is tried as one.
    table = _connection().from_arrow(pa.schema(fields).empty_table())
    table.filter(_duckdb().SQLExpression(text).isnull())
    return text


@functools.lru_cache(256)
def _bytes_used_as_text(text: str, fields: tuple[pa.Field, ...]) -> set[str]:
    """Chooses the bytes columns to cast to text for DuckDB. A model's labels are a common case.

    DuckDB's text functions do not accept bytes, and it compares bytes correctly only with literals
    of plain ASCII. The choice depends on the expression and the types, and never on the rows.
    """
    of_bytes = [field.name for field in fields if _with_text_leaves(field.type) != field.type]
    if not of_bytes:
        return set()
    compared = set()
    if not is_plain(text):
        quoted = _with_dotted_names_quoted(text, of_bytes)
        beside = names_beside_unusual_literals(_statement(quoted))
        compared = {name for name in of_bytes if name.lower() in beside}
    # Use the first choice that DuckDB accepts: the columns compared with such literals, then that
    # set with one column added or removed, then all bytes columns, then none.
    choices = [compared, *(compared ^ {name} for name in of_bytes), set(of_bytes), set()]
    for choice in choices:
        given = [f.with_type(_with_text_leaves(f.type)) if f.name in choice else f for f in fields]
        with contextlib.suppress(_duckdb().Error, ValueError):
            _checked(text, tuple(given))
            return choice
    return set()


def _with_text_leaves(data_type: pa.DataType) -> pa.DataType:
    def as_text(leaf: pa.DataType) -> pa.DataType:
        is_binary = pa.types.is_binary(leaf) or pa.types.is_large_binary(leaf)
        return pa.large_string() if is_binary else leaf

    return map_leaves(data_type, as_text)


@functools.lru_cache(256)
def _leaves_columns_unnamed(text: str) -> bool:
    """Whether the expression selects columns with COLUMNS or by position.

    DuckDB is given only the columns that are named, so such an expression would miss the rest.
    """
    # Search the JSON as text, because the tree of a sum of many columns is too deep to parse.
    tree = _serialized(text)
    return '"columns":true' in tree or '"class":"POSITIONAL_REFERENCE"' in tree


def _has_word(text: str, word: str) -> bool:
    return word in text and bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def _statement(text: str) -> Any:
    return json.loads(_serialized(text))


def _serialized(text: str) -> str:
    return _call("json_serialize_sql", f"SELECT {text}")


def _call(function: str, text: str) -> str:
    return str(_connection().execute(f"SELECT {function}(?)", [text]).fetchall()[0][0])


def _with_dotted_names_quoted(text: str, names: Iterable[str]) -> str:
    """Quotes dotted column names, so DuckDB does not read `new.score` as a struct's field."""
    dotted = {name.lower() for name in names if "." in name}
    words = r"""'[^']*'|"[^"]*"|[^\W\d][\w.]*"""
    return re.sub(words, lambda w: f'"{w[0]}"' if w[0].lower() in dotted else w[0], text)


def _duckdb() -> ModuleType:
    return import_extra("duckdb", extra="sql", purpose="An SQL expression")


def _connection() -> "DuckDBPyConnection":
    if not hasattr(_threads, "connection"):
        _threads.connection = _duckdb().connect(config=_CONFIG)
        # DuckDB would take both from each worker's locale.
        _threads.connection.execute("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")
    connection: DuckDBPyConnection = _threads.connection
    return connection


def _for_duckdb(data_type: pa.DataType) -> pa.DataType:
    return pa.float32() if pa.types.is_float16(data_type) else data_type


@functools.lru_cache(1024)
def _as_counted(data_type: pa.DataType, gives_microseconds: bool) -> pa.DataType:
    """The type with microseconds in place of the nanoseconds that DuckDB would not keep.

    Which types keep nanoseconds depends on DuckDB's version, so an empty column is sent through it
    to find out. If the expression's result is in microseconds, no type keeps them.
    """

    def counted(leaf: pa.DataType) -> pa.DataType:
        if getattr(leaf, "unit", None) != "ns":
            return leaf
        held = pa.table(_connection().from_arrow(pa.table({"x": pa.nulls(0, leaf)})))["x"].type
        if getattr(held, "unit", None) == "ns" and not gives_microseconds:
            return leaf
        if pa.types.is_timestamp(leaf):
            return pa.timestamp("us", leaf.tz)
        return pa.time64("us") if pa.types.is_time(leaf) else pa.duration("us")

    return map_leaves(data_type, counted)


def _from_duckdb(data_type: pa.DataType) -> pa.DataType:
    return pa.duration("us") if pa.types.is_interval(data_type) else data_type


def _reason(error: Exception) -> str:
    first_line = str(error).partition("\n")[0].replace(" in FROM clause", "")
    reason = re.sub(r"^[\w ]+ Error: ", "", first_line)
    return reason.replace("WHERE clause cannot", "it sees one row, and cannot").rstrip(".!")
