import re
import subprocess
import sys
from pathlib import Path

from tests.support.oracles import example, json_lines, write

ROOT = Path(__file__).parent.parent


def run_script(*arguments, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_demo(tmp_path):
    shown = run_script(ROOT / "pipelines" / "demo.py", tmp_path)
    rows = json_lines(tmp_path, "predictions-*")
    right = sum(row["digit"] == row["label"] for row in rows)
    assert f"({right} of {len(rows)})" in shown
    assert right > 0.9 * len(rows) > 250
    assert (tmp_path / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_the_pipeline_in_the_readme(tmp_path, doubler):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)[1]
    write(tmp_path / "data" / "eval-0.gz", [example(id=7, x=1.5)], "gzip")
    (tmp_path / "export").symlink_to(doubler)
    run_script("-c", code, cwd=tmp_path)
    assert json_lines(tmp_path / "out", "scores-*") == [{"id": 7, "y": 3.0}]
