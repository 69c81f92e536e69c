"""What a pipeline's runner and options say about how it will be run."""

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DebugOptions,
    DirectOptions,
    FlinkRunnerOptions,
    PortableOptions,
    StandardOptions,
    WorkerOptions,
)

from beam_tfio._threads import cores
from beam_tfio.steps._step import Workers
from beam_tfio.transforms.runners._sharing import one_for_each_machine

_ASSUMED_CLUSTER_SLOTS = 64
_ASSUMED_CORES = 4


def runner_name(pipeline: beam.Pipeline) -> str:
    return type(pipeline.runner).__name__


def is_embedded(pipeline: beam.Pipeline) -> bool:
    return runner_name(pipeline) in ("FnApiRunner", "BundleBasedDirectRunner")


def is_dataflow(pipeline: beam.Pipeline) -> bool:
    return runner_name(pipeline).endswith("DataflowRunner")


def is_on_this_machine(pipeline: beam.Pipeline) -> bool:
    return is_embedded(pipeline) or runner_name(pipeline).endswith(("DirectRunner", "PrismRunner"))


def can_split_dofns(pipeline: beam.Pipeline) -> bool:
    """Whether the runner has splittable DoFns. A streaming DirectRunner may have none."""
    is_streaming = pipeline.options.view_as(StandardOptions).streaming
    return not (is_streaming and runner_name(pipeline).endswith("DirectRunner"))


def shares_our_disk(pipeline: beam.Pipeline) -> bool:
    environment = pipeline.options.view_as(PortableOptions).environment_type
    is_in_container = environment in ("DOCKER", "EXTERNAL")
    return is_embedded(pipeline) or (is_on_this_machine(pipeline) and not is_in_container)


def parallelism(pipeline: beam.Pipeline) -> int:
    """About how many bundles will run at once."""
    if is_embedded(pipeline):
        return pipeline.options.view_as(DirectOptions).direct_num_workers or cores()
    if is_on_this_machine(pipeline):
        return cores()
    if is_dataflow(pipeline):
        # Its workers are whole machines, and it adds more of them as the job runs.
        pool = pipeline.options.view_as(WorkerOptions)
        machines = max(pool.num_workers or 0, pool.max_num_workers or 0)
        return max(_ASSUMED_CLUSTER_SLOTS, machines * _ASSUMED_CORES)
    stated = pipeline.options.view_as(FlinkRunnerOptions).parallelism
    return stated if stated and stated > 0 else _ASSUMED_CLUSTER_SLOTS


def threads_for_model(pipeline: beam.Pipeline) -> int | None:
    """One worker process's share of its machine's cores, if it has to share them."""
    if is_dataflow(pipeline):
        # Dataflow starts a worker process for each core, unless it is told not to.
        debug = pipeline.options.view_as(DebugOptions)
        return None if debug.lookup_experiment("no_use_multiple_sdk_containers") else 1
    mode = pipeline.options.view_as(DirectOptions).direct_running_mode
    if is_embedded(pipeline) and mode == "multi_processing":
        return max(1, cores() // parallelism(pipeline))
    return None


def workers_of(pipeline: beam.Pipeline) -> Workers:
    return Workers(parallelism(pipeline), threads_for_model(pipeline), one_for_each_machine)
