"""The Flex Template's program: turns the template's parameters into a beam-tfio command."""

import argparse
import shlex
import sys

from beam_tfio.cli import main

parser = argparse.ArgumentParser(allow_abbrev=False)
parser.add_argument("--command", required=True, choices=("predict", "convert"))
parser.add_argument("--arguments", default="", type=shlex.split)
# The rest is --input, --output and --model, and the pipeline options that Dataflow adds.
template, rest = parser.parse_known_args()
sys.exit(main([template.command, *rest, *template.arguments]))
