"""Prints pip constraints that hold each dependency of the product at its declared minimum."""

import re
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
extras = [texts for name, texts in project["optional-dependencies"].items() if name != "dev"]
for text in [*project["dependencies"], *(text for texts in extras for text in texts)]:
    if found := re.match(r"([\w-]+)>=([\d.]+)", text):
        print(f"{found[1]}=={found[2]}")

# For the tests alone: later ones cannot save a model with numpy 1, or start this TensorBoard.
print("keras==3.10.0", "setuptools<81", sep="\n")
