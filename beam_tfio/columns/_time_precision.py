"""Finding the columns of an SQL expression whose nanoseconds could matter to its result."""

import re
from typing import Any

# Functions whose result does not depend on the nanoseconds of their arguments.
_COARSE_FUNCTIONS = {
    *("year", "quarter", "month", "week", "day", "hour", "minute", "second"),
    *("millisecond", "microsecond", "dayofweek", "dayofmonth", "dayofyear", "isodow", "isoyear"),
    *("weekday", "weekofyear", "yearweek", "dayname", "monthname", "last_day"),
    *("date_trunc", "datetrunc", "date_diff", "datediff", "time_bucket", "epoch_ms", "epoch_us"),
    *("date_part", "datepart", "len", "length"),
}
_COARSE_OPERATORS = ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL")
_COARSE_TYPE = re.compile(
    r"\b(DATE|TIME|TIMESTAMP|TIMESTAMP_MS|TIMESTAMP_S|TIMESTAMPTZ|INTERVAL)\b"
)


def names_used_in_full(node: Any) -> set[str]:
    """The columns, in lower case, that are not first cast or cut down to a coarser unit."""
    if isinstance(node, list):
        return set().union(*map(names_used_in_full, node))
    if not isinstance(node, dict):
        return set()
    if node.get("class") == "COLUMN_REF":
        return {node["column_names"][0].lower()}
    if _is_coarse(node):
        return set()
    return names_used_in_full(list(node.values()))


def _is_coarse(node: dict[str, Any]) -> bool:
    if node.get("class") == "CAST":
        # DuckDB 2 has renamed this field.
        target = node.get("type_expr") or node["cast_type"]
        return bool(_COARSE_TYPE.search(str(target).upper()))
    return node.get("function_name") in _COARSE_FUNCTIONS or node.get("type") in _COARSE_OPERATORS
