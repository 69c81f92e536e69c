"""Finding the literals of an SQL expression that DuckDB would misread as bytes."""

from typing import Any, NamedTuple


class _Found(NamedTuple):
    columns: set[str]
    has_literal: bool
    """True if the subtree has a literal that fails `is_plain`, and contains no column."""


def is_plain(text: str) -> bool:
    """Whether DuckDB reads the text as the same bytes when it casts it to a BLOB.

    That cast accepts only ASCII, and treats a backslash as an escape.
    """
    return text.isascii() and "\\" not in text


def names_beside_unusual_literals(tree: Any) -> set[str]:
    """The columns, in lower case, that are used together with a literal that is not plain.

    From each such literal, it goes up the syntax tree to the first node that contains any columns,
    and takes those columns.
    """
    names: set[str] = set()

    def visit(node: Any) -> _Found:
        if isinstance(node, str):
            return _Found(set(), not is_plain(node))
        if isinstance(node, dict) and node.get("class") == "COLUMN_REF":
            return _Found({node["column_names"][0].lower()}, False)
        children = []
        if isinstance(node, dict):
            children = list(node.values())
        elif isinstance(node, list):
            children = node
        parts = list(map(visit, children))
        columns = {name for part in parts for name in part.columns}
        has_literal = any(part.has_literal for part in parts)
        if has_literal and columns:
            names.update(columns)
        return _Found(columns, has_literal and not columns)

    visit(tree)
    return names
