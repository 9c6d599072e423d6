import json
import re

import matplotlib.font_manager  # noqa: F401 (builds its cache here, so no notebook reports that)
import pytest

from tests.manual.notebooks import NOTEBOOKS, execute, outputs, read

MAX_BYTES = 600_000
DEBRIS = re.compile(r"site-packages|/(home|Users|tmp|work)/|Warning:|<progress|<script")

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def assert_clean(notebook):
    assert "widgets" not in notebook.metadata
    for output in outputs(notebook):
        assert output.output_type != "error", output
        assert output.get("name") != "stderr", output.text
        data = dict(output.get("data", {"text/plain": output.get("text")}))
        data.pop("image/png", None)
        assert set(data) <= {"text/plain", "text/html"}
        assert not DEBRIS.search(json.dumps(data)), data


@each_notebook
def test_stored_outputs_are_whole_clean_and_small(path):
    notebook = read(path)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert_clean(notebook)
    assert path.stat().st_size < MAX_BYTES


@pytest.mark.manual
@each_notebook
def test_it_runs_cleanly(path):
    assert_clean(execute(read(path)))
