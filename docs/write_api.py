"""Prints docs/api.md, from the signatures and docstrings of the public names. `make api` runs it."""

import inspect
import re
import textwrap

import beam_tfio

INTRODUCTION = """# API reference

These are the public names, all in `beam_tfio`. `make api` generates this page from their docstrings.
The exception classes are under [Errors](errors.md), and the transforms for Beam YAML under
[Runners](runners.md#beam-yaml).
"""
# Each name goes under the first topic whose expression matches its module and name.
TOPICS = {
    "Prediction": ("prediction.md", r"[Pp]redict"),
    "Training": ("training.md", r"\.access\."),
    "Events": ("events.md", r"events|Event$"),
    "Clusters": ("dataflow.md", r"ship_to_workers|[Bb]ig[Qq]uery"),
    "Records": ("records.md", r"TFRecord|ArrayRecord|\.records\.(?!.*Failure)|Zlib"),
    "Tables and Examples": ("tables.md", r"Example|Table|Folders|FixedLength"),
    "Steps on rows": ("rows.md", r""),
}
FOR_BEAM = {"add_to", "default_label", "display_data", "expand", "resolve", "settle_schema"}
# Most transforms inherit these, so they are described once, as this transform has them.
SHARED = {"apply_to": beam_tfio.Where, "with_exception_handling": beam_tfio.WriteToTFRecord}


def arguments_of(function):
    """Names and defaults. Keyword options that a TypedDict declares are listed one by one."""
    arguments = []
    for argument in inspect.signature(function).parameters.values():
        options = getattr(argument.annotation, "__args__", ())
        is_keyword = argument.kind in (argument.KEYWORD_ONLY, argument.VAR_KEYWORD)
        if is_keyword and not any(one.startswith("*") for one in arguments):
            arguments += ["*"] if argument.kind is argument.KEYWORD_ONLY or options else []
        if argument.kind is argument.VAR_KEYWORD and options:
            for name, hint in options[0].__annotations__.items():
                defaults = [repr(one.value) for one in getattr(hint, "__metadata__", ())]
                arguments.append(f"{name}={defaults[0] if defaults else '...'}")
        elif argument.name not in ("self", "_cls"):
            plain = str(argument.replace(annotation=argument.empty))
            arguments.append(re.sub(r"=<.*>", "=...", plain))
    return ", ".join(arguments)


def as_markdown(docstring):
    """The entries under `Args:` become a list."""
    paragraphs = []
    for paragraph in inspect.cleandoc(docstring).split("\n\n"):
        if paragraph.startswith("Args:"):
            entries = re.split(r"\n    (?=\S)", paragraph)[1:]
            pairs = (" ".join(entry.split()).split(": ", 1) for entry in entries)
            paragraph = "\n".join(f"- `{name}`: {text}" for name, text in pairs)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)


def described(name, function, docstring):
    call = textwrap.fill(f"{name}({arguments_of(function)})", 110, subsequent_indent="    ")
    return f"```text\n{call}\n```\n\n{as_markdown(docstring)}\n"


def members_of(kind):
    """The documented methods and properties that we define."""
    for member, value in inspect.getmembers(kind):
        function = value.fget if isinstance(value, property) else value
        is_ours = inspect.isfunction(function) and function.__module__.startswith("beam_tfio")
        is_public = member == "__getitems__" or not member.startswith("_")
        is_shared = member in SHARED and function is getattr(SHARED[member], member)
        if is_ours and is_public and function.__doc__ and member not in FOR_BEAM and not is_shared:
            yield member, value, function


def section(name, first_owners):
    value = getattr(beam_tfio, name)
    parts = [f"### {name}\n"]
    if inspect.isfunction(value):
        return [*parts, described(name, value, value.__doc__)]
    if hasattr(value, "DESCRIPTOR"):
        return [
            *parts,
            f"TensorFlow's protobuf message `{name}`, which needs no TensorFlow here.\n",
        ]
    if name in ("Dataset", "Loader", "Mixture"):
        parts.append(as_markdown(value.__doc__) + "\n")
    else:
        constructor = value.__new__ if issubclass(value, tuple) else value.__init__
        # A named tuple with no docstring has its fields as one.
        docstring = "" if value.__doc__.startswith(f"{name}(") else value.__doc__
        parts.append(described(name, constructor, docstring).rstrip() + "\n")
    for member, found, function in members_of(value):
        if first_owners.setdefault(function, name) != name:
            continue
        if isinstance(found, property):
            parts.append(f"`{name}.{member}`: {as_markdown(function.__doc__)}\n")
        else:
            parts.append(described(f"{name}.{member}", function, function.__doc__))
    return parts


def page():
    by_topic = {topic: [] for topic in TOPICS}
    for name in sorted(beam_tfio.__all__, key=str.lower):
        value = getattr(beam_tfio, name)
        if not (isinstance(value, type) and issubclass(value, Exception)):
            path = f"{value.__module__}.{name}"
            topic = next(one for one, (_, test) in TOPICS.items() if re.search(test, path))
            by_topic[topic].append(name)
    parts = [INTRODUCTION]
    first_owners = {}
    for topic, names in by_topic.items():
        links = ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
        parts += [f"## {topic}\n", f"[The manual]({TOPICS[topic][0]}) has examples. {links}\n"]
        parts += [part for name in names for part in section(name, first_owners)]
    parts.append("## Methods that transforms share\n")
    for member, owner in SHARED.items():
        method = getattr(owner, member)
        parts += [f"### {member}\n", described(f"transform.{member}", method, method.__doc__)]
    return "\n".join(parts)


if __name__ == "__main__":
    print(page(), end="")
