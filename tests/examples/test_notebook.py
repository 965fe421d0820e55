import base64
import io
import json
import sys

import av
import nbformat
from nbclient import NotebookClient


def test_the_notebook_runs_and_shows_curves_and_a_video(root, tmp_path, monkeypatch):
    notebook = nbformat.read(root / "examples/cartpole.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)

    # A kernel of our own: the user's "python3" may belong to another environment.
    kernel = tmp_path / "kernels/under_test"
    kernel.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    (kernel / "kernel.json").write_text(json.dumps({"argv": command, "display_name": "", "language": "python"}))
    for variable in ("JUPYTER_PATH", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(root))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, kernel_name="under_test", timeout=600, startup_timeout=300).execute(cwd=str(tmp_path))

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = {kind: value for output in outputs for kind, value in output.get("data", {}).items()}
    assert base64.b64decode(shown["image/png"]).startswith(b"\x89PNG")
    inline = base64.b64decode(shown["text/html"].partition("base64,")[2].partition('"')[0])
    with av.open(io.BytesIO(inline)) as video:
        assert video.streams.video[0].frames > 50  # a picture a step, and random play lasts about 22
