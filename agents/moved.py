"""Released module names, such as `agents.heads`, still import the module that they meant."""

import importlib
import importlib.abc
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_FOLDERS = {
    "algorithms": "apex ddpg policy_gradient ppo pqn q_learning",
    "parts": "distributions exploration heads losses returns schedules target_networks targets updates",
}
MOVED = {f"agents.{name}": f"agents.{folder}.{name}" for folder, names in _FOLDERS.items() for name in names.split()}


class _Forwarder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in MOVED else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(MOVED[module.__name__])  # one copy of each class


def keep_importable() -> None:
    sys.meta_path.append(_Forwarder())
