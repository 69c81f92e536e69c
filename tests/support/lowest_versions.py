"""Prints pip constraints that hold each dependency of the product at its declared minimum."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
extras = [texts for name, texts in project["optional-dependencies"].items() if name != "dev"]
for text in [*project["dependencies"], *(text for texts in extras for text in texts)]:
    if found := re.match(r"([\w-]+)>=([\d.]+)", text):
        print(f"{found[1]}=={found[2]}")
