import gc
import importlib
import sys

import pytest

from runners.system import importing


def test_modules_are_hidden_only_inside_and_only_if_not_yet_imported(tmp_path, monkeypatch):
    (tmp_path / "optional_helper.py").write_text("VALUE = 1")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ImportError, match="optional_helper"), importing.modules_hidden(["optional_helper", "gc"]):
        assert importlib.import_module("gc") is gc
        importlib.import_module("optional_helper")
    assert importlib.import_module("optional_helper").VALUE == 1 and sys.modules["gc"] is gc
