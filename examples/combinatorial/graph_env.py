"""What the three problems share: a solution is built by picking one node of a graph at a time."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from PIL import Image, ImageDraw

SIZES = range(7, 11)
MAX_NODES = max(SIZES)

_SIDE, _MARGIN, _RADIUS = 420, 30, 13


class GraphEnv(gymnasium.Env):
    """An observation has a row for each node: 1 if it still matters, its features, then its edge to every node.

    Smaller instances are padded with zeros. `reset(options={"instance": ...})` poses a given instance,
    and `reset(options={"size": 8})` a random one of that size.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012
    num_features: int
    instance: Any

    def __init__(self, render_mode: str | None = None) -> None:
        self.render_mode = render_mode
        self.action_space = spaces.Discrete(MAX_NODES)
        self.observation_space = spaces.Box(0, np.inf, (MAX_NODES, 1 + self.num_features + MAX_NODES), np.float32)
        self.picked: list[int] = []

    def draw_instance(self, size: int) -> Any:
        raise NotImplementedError

    def allowed(self) -> np.ndarray:
        """`[node]` booleans. The game ends when none is true."""
        raise NotImplementedError

    def reward(self) -> float:
        """For the newest pick."""
        raise NotImplementedError

    def graph(self, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`[node]` booleans for those that still matter, `[node, feature]`, and `[node, node]` edges."""
        raise NotImplementedError

    def greedy_action(self) -> int:
        """The pick of the textbook heuristic."""
        raise NotImplementedError

    def optimum(self) -> float:
        """The best score on this instance, by trying every solution."""
        raise NotImplementedError

    def drawing(self) -> tuple[np.ndarray, list[tuple[int, int]]]:
        """`[node, 2]` places in the unit square, and the pairs to join with lines."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        options = options or {}
        size = options.get("size") or int(self.np_random.integers(SIZES.start, SIZES.stop))
        self.instance = options["instance"] if "instance" in options else self.draw_instance(size)
        self.picked = []
        return self._observe()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        if not self._mask[action]:
            raise ValueError(f"node {action} is masked: the allowed ones are {np.flatnonzero(self._mask)}")
        self.picked.append(int(action))
        observation, info = self._observe()
        return observation, self.reward(), not self._mask.any(), False, info

    def render(self) -> Any:
        places, lines = self.drawing()
        pixels = [(_MARGIN + x, _SIDE - _MARGIN - y) for x, y in (places * (_SIDE - 2 * _MARGIN)).tolist()]
        picture = Image.new("RGB", (_SIDE, _SIDE), "white")
        pen = ImageDraw.Draw(picture)
        for start, end in lines:
            pen.line([pixels[start], pixels[end]], "gray", 2)
        for node, pixel in enumerate(pixels):
            pen.circle(pixel, _RADIUS, "orange" if node in self.picked else "skyblue" if self._mask[node] else "silver")
            pen.text(pixel, str(node), "black", anchor="mm", font_size=14)
        return np.asarray(picture)

    def unpicked(self, size: int) -> np.ndarray:
        nodes = np.ones(size, bool)
        nodes[self.picked] = False
        return nodes

    def _observe(self) -> tuple[np.ndarray, dict]:
        allowed = self.allowed()
        live, features, edges = self.graph(allowed)
        rows = np.column_stack([live, features, edges * live]) * live[:, None]
        observation = np.zeros((MAX_NODES, 1 + self.num_features + MAX_NODES), np.float32)
        observation[: len(rows), : rows.shape[1]] = rows
        self._mask = np.zeros(MAX_NODES, bool)
        self._mask[: len(allowed)] = allowed
        return observation, {"action_mask": self._mask.copy()}


def subsets(size: int) -> np.ndarray:
    """Every subset of the nodes, as `[2 ** size, node]` booleans."""
    return (np.arange(2**size)[:, None] >> np.arange(size) & 1).astype(bool)
