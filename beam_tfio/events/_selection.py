"""Which runs, tags and kinds are wanted."""

import difflib
import fnmatch
import logging
import re
from collections.abc import Collection, Iterable

from beam_tfio._errors import DataError, OptionError
from beam_tfio.events._rows import ROW_TYPES

NamePatterns = str | Iterable[str] | None
HPARAMS_TAGS = "_hparams_/*"
_NEAR_NAMES = 8
_LOG = logging.getLogger("beam_tfio")


def listed(names: NamePatterns, argument: str) -> list[str] | None:
    if names is None:
        return None
    items = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(item, str) for item in items):
        raise OptionError(f"{argument} must be a name or a list of names, got {names!r}.")
    return items


class NameFilter:
    """Exact names, in which only `*` and `?` are wildcards: brackets are common in tags."""

    def __init__(self, names: NamePatterns, argument: str) -> None:
        self.patterns = listed(names, argument)
        globs = [fnmatch.translate(name.replace("[", "[[]")) for name in self.patterns or ()]
        # "(?!)" never matches, so an empty list of names selects nothing.
        self._expression = re.compile("|".join(globs) or "(?!)")

    def __call__(self, name: str) -> bool:
        return self.patterns is None or self._expression.match(name) is not None

    def unmatched(self, names: Collection[str]) -> list[str]:
        """The patterns that match none of the names."""
        return [one for one in self.patterns or () if not any(map(NameFilter(one, ""), names))]


class EventFilter:
    def __init__(
        self, *, kinds: NamePatterns = None, tags: NamePatterns = None, runs: NamePatterns = None
    ) -> None:
        wanted = listed(kinds, "kinds")
        for kind in wanted or ():
            if kind not in ROW_TYPES:
                raise OptionError(f"Unknown kind {kind!r}. Use any of: {', '.join(ROW_TYPES)}.")
        self.kinds = frozenset(ROW_TYPES if wanted is None else wanted)
        self.tag = NameFilter(tags, "tags")
        self.run = NameFilter(runs, "runs")

    @property
    def takes_all_values(self) -> bool:
        return self.tag.patterns is None and len(self.kinds) == len(ROW_TYPES)


def check_restarts(restarts: str) -> None:
    if restarts not in ("keep", "resolve"):
        raise OptionError(f"restarts must be 'keep' or 'resolve', got {restarts!r}.")


def no_match(name: str, known: Iterable[str], noun: str = "scalar tag") -> str:
    others = sorted(other for other in {*known} - {name} if not other.startswith(HPARAMS_TAGS[:-1]))
    near = difflib.get_close_matches(name, others, _NEAR_NAMES, 0)
    hint = f"The nearest are {', '.join(map(repr, near))}." if near else "There are none."
    return f"No {noun} matches {name!r}. {hint}"


def warn_of_unmatched(
    wanted: NameFilter, found: Collection[str], known: Iterable[str], noun: str = "scalar tag"
) -> None:
    for name in wanted.unmatched(found):
        _LOG.warning("%s", no_match(name, known, noun))


def refuse_unmatched(
    wanted: NameFilter, found: Collection[str], known: Iterable[str], noun: str = "scalar tag"
) -> None:
    """For a read whose result is stored, where a misspelt name would give an empty output."""
    if missing := wanted.unmatched(found):
        raise DataError(no_match(missing[0], known, noun))
