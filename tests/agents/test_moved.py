import importlib

import pytest

from agents.moved import MOVED


@pytest.mark.parametrize("name", MOVED)
def test_a_released_module_name_gives_the_same_module(name):
    assert importlib.import_module(name) is importlib.import_module(MOVED[name])


def test_from_import_works_and_an_unknown_name_still_fails():
    from agents import heads
    from agents.parts.heads import ScalarHead

    assert heads.ScalarHead is ScalarHead
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("agents.nothing")
