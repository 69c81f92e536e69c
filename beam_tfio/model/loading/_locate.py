"""Finding the model that a URL means: which version, of what kind, in which files."""

import enum
import hashlib
import logging
import re
from dataclasses import dataclass, field

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from beam_tfio._errors import ModelError
from beam_tfio._protos.saved_model_pb2 import MetaGraph, SavedModel
from beam_tfio.model.loading._meta_graph import assets_of, has_variables
from beam_tfio.storage._listing import Entry, list_directory, stat, walk
from beam_tfio.storage._location import Location
from beam_tfio.storage._reading import read_all, read_chunks

BUNDLE_GRAPH = "export.meta"
KERAS_TOPOLOGY = "assets/saved_model.json"
CHECKPOINT = "variables/variables"
_SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")
_GRAPH_NAMES = (*_SAVED_MODEL_NAMES, BUNDLE_GRAPH)
_KERAS_EXTENSIONS = (".keras", ".h5", ".hdf5")
_DATA_SHARD = re.compile(r"(.+\.data)-\d{5}-of-(\d{5})")
_LOG = logging.getLogger("beam_tfio")


class ModelKind(enum.Enum):
    SAVED_MODEL = "SavedModel"
    BUNDLE = "session bundle"
    KERAS_JSON = "early Keras export"
    KERAS_FILE = "Keras file"


@dataclass(frozen=True)
class ModelFiles:
    location: Location
    """The model's directory; for a Keras file, the file."""
    kind: ModelKind
    files: dict[str, Entry] = field(repr=False)
    """Its files by path, relative to the directory."""
    versions: tuple[str, ...] = ()
    """The numbered directories that it was chosen from."""

    @property
    def fingerprint(self) -> str:
        """A hash that changes when the model is exported again to the same place."""
        parts = [(name, file.size, file.version) for name, file in sorted(self.files.items())]
        return hashlib.sha256(ascii((self.location.absolute_url, parts)).encode()).hexdigest()[:32]

    @property
    def is_keras(self) -> bool:
        return self.kind in (ModelKind.KERAS_FILE, ModelKind.KERAS_JSON)

    @property
    def version(self) -> str | None:
        name = self.location.name
        return name if re.fullmatch("[0-9]+", name) else None

    def content_hash(self) -> str:
        """A hash that is the same for a copy of the model.

        A checkpoint's index stands for its data, as it has their checksums.
        """
        digest = hashlib.sha256()
        for name, file in sorted(self.files.items()):
            if not _DATA_SHARD.fullmatch(name):
                path = "" if self.kind is ModelKind.KERAS_FILE else name
                digest.update(f"{path}:{file.size}:".encode())
                for chunk in read_chunks(file):
                    digest.update(chunk)
        return digest.hexdigest()[:32]


class _IncompleteError(ModelError):
    pass


def locate(location: Location) -> tuple[ModelFiles, list[MetaGraph]]:
    entry = stat(location)
    if entry is not None and not entry.is_directory:
        if location.name in _GRAPH_NAMES:
            return locate(location.parent)
        if location.name.lower().endswith(_KERAS_EXTENSIONS):
            return ModelFiles(location, ModelKind.KERAS_FILE, {location.name: entry}), []
        raise ModelError(
            f"{location} is a file, and not a .keras or .h5 file. For a SavedModel, give the "
            "directory that holds saved_model.pb."
        )
    listing = list_directory(location)
    if found := _model_in(location, listing, ()):
        return found
    versions = _versions(listing)
    names = tuple(version.name for version in versions)
    problems = []
    for version in reversed(versions):
        try:
            found = _model_in(version.location, list_directory(version.location), names)
        except _IncompleteError as error:
            problems.append(str(error))
            continue
        if found:
            for problem in problems:
                _LOG.warning("Using version %s. %s", version.name, problem)
            return found
        problems.append(f"{version.location} holds no saved_model.pb.")
    raise ModelError(problems[0] if problems else _not_found(location, listing))


def holds_model(location: Location) -> bool:
    """A quick look, for telling a model from records and logs."""
    if location.name in _SAVED_MODEL_NAMES or location.name.lower().endswith(_KERAS_EXTENSIONS):
        return True
    entry = stat(location)
    if entry is None or not entry.is_directory:
        return False
    listing = list_directory(location)
    listings = [listing, *(list_directory(v.location) for v in _versions(listing)[-3:])]
    return any(item.name in (*_GRAPH_NAMES, "variables") for items in listings for item in items)


def _versions(listing: list[Entry]) -> list[Entry]:
    numbered = [e for e in listing if e.is_directory and re.fullmatch("[0-9]+", e.name)]
    return sorted(numbered, key=lambda entry: int(entry.name))


def _not_found(location: Location, listing: list[Entry]) -> str:
    if not listing:
        return (
            f"There is no model at {location}: the directory is missing or empty. Check the path."
        )
    names = ", ".join(entry.name for entry in listing[:8]) + (", ..." if len(listing) > 8 else "")
    return (
        f"There is no model at {location}, which holds: {names}. Give the directory that holds "
        "saved_model.pb or numbered versions, or a .keras or .h5 file."
    )


def _model_in(
    directory: Location, listing: list[Entry], versions: tuple[str, ...]
) -> tuple[ModelFiles, list[MetaGraph]] | None:
    files = {
        entry.name: entry
        for entry in listing
        if not entry.is_directory
        and entry.name.startswith(("saved_model.", "export", "fingerprint."))
    }
    for folder in listing:
        if folder.is_directory and folder.name in ("assets", "variables"):
            for relative, entries in walk(folder.location):
                files |= {
                    f"{folder.name}/{relative}{e.name}": e for e in entries if not e.is_directory
                }

    if graph_file := next((name for name in _GRAPH_NAMES if name in files), None):
        kind = ModelKind.BUNDLE if graph_file == BUNDLE_GRAPH else ModelKind.SAVED_MODEL
        meta_graphs = _read_meta_graphs(files[graph_file])
        has_checkpoint = kind is ModelKind.SAVED_MODEL and any(map(has_variables, meta_graphs))
    elif KERAS_TOPOLOGY in files:
        kind = ModelKind.KERAS_JSON
        meta_graphs = []
        has_checkpoint = True
    else:
        return None

    needed = [f"assets/{name}" for graph in meta_graphs for name in assets_of(graph).values()]
    if has_checkpoint:
        needed += [f"{CHECKPOINT}.index", *_data_shards(files)]
    if missing := next((name for name in needed if name not in files), None):
        raise _IncompleteError(
            f"The model at {directory} is incomplete: {missing} is missing. Export or copy it again."
        )
    return ModelFiles(directory, kind, files, versions), meta_graphs


def _data_shards(files: dict[str, Entry]) -> list[str]:
    for shard in map(_DATA_SHARD.fullmatch, files):
        if shard and shard[1] == f"{CHECKPOINT}.data":
            return [f"{shard[1]}-{index:05d}-of-{shard[2]}" for index in range(int(shard[2]))]
    return [f"{CHECKPOINT}.data-00000-of-00001"]


def _read_meta_graphs(file: Entry) -> list[MetaGraph]:
    content = read_all(file)
    try:
        if file.name == BUNDLE_GRAPH:
            meta_graphs = [MetaGraph.FromString(content)]
        elif file.name.endswith(".pbtxt"):
            model = text_format.Parse(content, SavedModel(), allow_unknown_field=True)
            meta_graphs = list(model.meta_graphs)
        else:
            meta_graphs = list(SavedModel.FromString(content).meta_graphs)
    except (DecodeError, text_format.ParseError, UnicodeDecodeError):
        meta_graphs = []
    if not any(meta_graph.HasField("graph_def") for meta_graph in meta_graphs):
        raise _IncompleteError(
            f"{file.location} is cut short, or is not a SavedModel (a frozen GraphDef is not one). "
            "Export or copy the model again."
        )
    return meta_graphs
