"""Which names in a directory are data, and which are what writers and archives leave beside it."""

import re

from beam_tfio.storage.shards._shard_names import is_index_name, is_manifest_name, prefix_of_ledger

DELTA_LOG = "_delta_log"
ICEBERG_METADATA = ".metadata.json"
_NOT_DATA = re.compile(
    r"\..*|_SUCCESS|_(common_)?metadata|_(started|committed)_\w+|.*_\$folder\$|.*\._COPYING_"
    r"|.*\.labels\.txt|(?i:thumbs\.db|desktop\.ini)",
    re.S,
)
NOTES = re.compile(
    r"README|LICEN[CS]E|NOTICE|COPYING|CITATION|(SHA\d+|MD5)SUMS"
    r"|(?i:(readme|licen[cs]e|citation)\.(txt|md|rst|cff))"
)
"""Documentation files that come with a data set. A table reader would mistake them for rows."""
_NOT_DATA_FOLDER = re.compile(
    r"\..*|_temporary.*|_tmp\..*|_(delta_log|spark_metadata|change_data|logs|symlink_format_manifest)"
    r"|__MACOSX|.*\.incomplete\w*",
    re.S,
)


def is_data(name: str) -> bool:
    is_ours = is_manifest_name(name) or is_index_name(name) or prefix_of_ledger(name) is not None
    return not (is_ours or _NOT_DATA.fullmatch(name))


def is_data_folder(name: str) -> bool:
    return not _NOT_DATA_FOLDER.fullmatch(name)


def is_partition(name: str) -> bool:
    """Whether a folder is named `key=value`."""
    return name.find("=") > 0
