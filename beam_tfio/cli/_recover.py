"""`beam-tfio recover`."""

import re
from argparse import Namespace

from beam_tfio._errors import NoMatchError
from beam_tfio.cli._terminal import amount, say
from beam_tfio.cli._values import storage_options
from beam_tfio.storage._listing import list_directory, stat
from beam_tfio.storage._location import Location
from beam_tfio.storage.shards._commit import busy_families, discard, recover
from beam_tfio.storage.shards._job_records import stopped_jobs


def recover_output(arguments: Namespace) -> None:
    prefix = Location(arguments.prefix, storage_options(arguments))
    entry = stat(prefix)
    is_directory = entry and entry.is_directory
    if not is_directory and not list_directory(prefix.parent):
        raise NoMatchError(
            f"There is nothing beside {prefix}. Give the prefix that the job had as its --output."
        )
    inside = map(prefix.child, sorted(busy_families(prefix)) if is_directory else ())
    finished = [plan for plan in map(recover, [prefix, *inside]) if plan]
    for plan in finished:
        say(f"Finished the commit of {plan.prefix}: {amount(len(plan.shards), 'new file')}.")
    beside = stopped_jobs(prefix.parent)
    jobs = [(prefix.parent, job) for job in beside if job["prefix"] == prefix.name]
    if is_directory:
        jobs += [(prefix, job) for job in stopped_jobs(prefix)]
    for directory, job in jobs:
        output = directory.child(job["prefix"])
        if arguments.discard:
            ours = [name for name in job["directories"] if re.fullmatch(r"\.beam-tfio-\w+", name)]
            discard(output, list(map(directory.child, ours)))
            say(f"Removed the checkpoints of {output}.")
        else:
            say(f"{output} has checkpoints. Run its job again, or remove them with --discard.")
    if not finished and not jobs:
        say(f"Nothing to do: {prefix} has no unfinished commit.")
