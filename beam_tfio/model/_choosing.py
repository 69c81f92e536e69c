"""From a URL and options to one version, one graph and one signature."""

import dataclasses
from typing import NamedTuple

from beam_tfio._errors import ModelError
from beam_tfio.model._options import ModelOptions, Names, listed, names_in
from beam_tfio.model._signature import GraphInfo, Signature
from beam_tfio.model.loading._graph import GraphIndex
from beam_tfio.model.loading._keras import KerasRunner
from beam_tfio.model.loading._load import LoadOptions, load
from beam_tfio.model.loading._locate import KERAS_TOPOLOGY, ModelFiles, ModelKind, locate
from beam_tfio.model.loading._meta_graph import DEFAULT_SIGNATURE, read_graph_info
from beam_tfio.storage._location import Location, Url


class ChosenModel(NamedTuple):
    model: ModelFiles
    graph: GraphInfo
    signature: Signature
    load_options: LoadOptions
    nodes: GraphIndex


class ReadGraph(NamedTuple):
    info: GraphInfo
    nodes: GraphIndex


def choose(model: Url, options: ModelOptions) -> ChosenModel:
    load_options = LoadOptions(
        names_in(options["imports"]),
        options["custom_objects"] or {},
        options["allow_code"],
        options["threads"],
        options["large_model"],
    )
    files, graphs = read_model(Location(model, options["storage_options"]), load_options)
    graph = _choose_graph(files, [one.info for one in graphs], options["tags"])
    index = next(one.nodes for one in graphs if one.info is graph)
    signature = _choose_signature(files, graph, options["signature"])
    return ChosenModel(
        files, dataclasses.replace(graph, signatures={}), signature, load_options, index
    )


def read_model(location: Location, options: LoadOptions) -> tuple[ModelFiles, list[ReadGraph]]:
    """A model's files and graphs. A Keras model must be loaded; a SavedModel needs no TensorFlow."""
    files, meta_graphs = locate(location)
    graphs = []
    for meta_graph in meta_graphs:
        index = GraphIndex(meta_graph.graph_def)
        graphs.append(ReadGraph(read_graph_info(meta_graph, index), index))
    can_serve = any("serve" in graph.info.tags and graph.info.signatures for graph in graphs)
    if KERAS_TOPOLOGY in files.files and (options.custom_objects or not can_serve):
        files = dataclasses.replace(files, kind=ModelKind.KERAS_JSON)
    if files.is_keras:
        runner = load(files, None, options).runner
        assert isinstance(runner, KerasRunner)
        return files, [ReadGraph(runner.info, runner.graph)]
    return files, graphs


def _choose_graph(model: ModelFiles, graphs: list[GraphInfo], tags: Names | None) -> GraphInfo:
    if tags is not None:
        chosen = [graph for graph in graphs if set(graph.tags) == set(names_in(tags))]
    else:
        usable = [graph for graph in graphs if graph.signatures] or graphs
        serving = [graph for graph in usable if "serve" in graph.tags]
        chosen = [graph for graph in serving if graph.tags == ("serve",)] or serving or usable
    if len(chosen) != 1:
        choices = "; ".join(",".join(graph.tags) or "(no tags)" for graph in graphs)
        problem = "several graphs" if tags is None else f"no graph tagged {listed(names_in(tags))}"
        raise ModelError(
            f"{model.location} has {problem}. Choose with tags (--tags) from: {choices}."
        )
    return chosen[0]


def _choose_signature(model: ModelFiles, graph: GraphInfo, name: str | None) -> Signature:
    signatures = graph.signatures
    if not signatures:
        raise ModelError(
            f"{model.location} has no signatures, so there is nothing to predict with. Export it "
            "again with tf.saved_model.save(..., signatures=...)."
        )
    usable = [key for key, one in signatures.items() if one.inputs and one.outputs]
    if name is None and (DEFAULT_SIGNATURE in usable or len(usable) == 1):
        name = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in usable else usable[0]
    if name in usable:
        return signatures[name]
    if name in signatures or not usable:
        where = name or "any signature"
        problem = f"no inputs or no outputs in {where}: nothing to predict row by row"
    else:
        problem = f"no signature {name or DEFAULT_SIGNATURE!r}"
    raise ModelError(
        f"{model.location} has {problem}. Choose with signature (--signature) from: {listed(usable)}."
    )
