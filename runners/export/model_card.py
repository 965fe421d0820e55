"""README.md of an export, in the form that the Hugging Face Hub reads."""

import dataclasses
import html
import json
import re
from collections.abc import Iterator
from typing import Any

from envs.atari import Atari
from envs.gym import Gym
from envs.scores import human_normalised
from runners import migrations
from runners.evaluation.play import Scores, summary
from runners.evaluation.policy_evaluator import PolicyEvaluator, game_risks
from runners.export import files
from runners.export.snippet import keras_runtime, onnx_runtime, qcade_code, stock_code
from runners.storage.hub import SCHEME
from runners.storage.local_paths import LocalPaths
from runners.storage.policies import SavedPolicy

QCADE_MARKER = 'library_name: "qcade"'
_MARKUP = re.compile(r"[\\`*\[\]{}#!|~$:@]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")
_MAX_ACTIONS_LISTED = 50
_OUTPUTS = {
    "q_values": "a Q-value for each action; take the largest",
    "logits": "a logit for each action; sample from their softmax",
    "actions": "the action's components",
}


@dataclasses.dataclass(frozen=True)
class CardInputs:
    """All that a model card is written from."""

    evaluator: PolicyEvaluator
    policy: SavedPolicy
    scores: Scores
    record: dict[str, Any] | None  # from run.json; None if only the protocol is known
    onnx_check: str | None
    has_video: bool
    has_curve: bool
    repository: str | None
    local_paths: LocalPaths

    @property
    def name(self) -> str:
        """The card's title: the run's name, or else the agent and the game."""
        return _one_line((self.record or {}).get("name") or f"{self.policy.card.agent} on {self.evaluator.game.game}")


def _one_line(value: object) -> str:
    return "".join(character if character.isprintable() else " " for character in str(value))


def _text(value: object) -> str:
    """Returns Markdown that shows `value` as it is, with no link, picture or tag."""
    return html.escape(_MARKUP.sub(r"\\\g<0>", _one_line(value)), quote=False)


def model_card(facts: CardInputs) -> str:
    """Returns the text of README.md."""
    sections = [*_score_section(facts), *_usage_section(facts), *_repeat_section(facts), *_protocol(facts)]
    return "\n\n".join([_front_matter(facts), *sections]) + "\n\n"


def _dataset_id(game: str) -> str:
    """Returns the game's name as the hub takes it: ASCII letters, digits, dots and dashes, and at most one slash."""
    if re.fullmatch(r"[\w-]+/[\w.-]+", game, re.ASCII):
        return game
    return re.sub(r"[^\w.-]+", "-", game, flags=re.ASCII)


def _front_matter(facts: CardInputs) -> str:
    """Returns the YAML header that the hub reads. Each value is written as JSON, which is YAML too."""
    task = "reinforcement-learning"
    game = facts.evaluator.game.game
    scores = facts.scores
    tags = [task, "deep-reinforcement-learning", "keras"]
    if facts.onnx_check:
        tags.append("onnx")
    metric = {"type": "mean_reward", "value": f"{scores.mean_score:.2f} +/- {scores.std_score:.2f}", "verified": False}
    result = {"task": {"type": task}, "dataset": {"name": game, "type": _dataset_id(game)}, "metrics": [metric]}
    fields = {
        "pipeline_tag": task,
        "tags": tags,
        "model-index": [{"name": facts.name, "results": [result]}],
    }
    lines = "".join(f"{name}: {json.dumps(value, ensure_ascii=False)}\n" for name, value in fields.items())
    return f"---\n{QCADE_MARKER}\n{lines}---".replace("<", "\\u003c")  # for viewers that show front matter as text


def _score_section(facts: CardInputs) -> Iterator[str]:
    """Yields the paragraphs with the title, the score, the video and the curve."""
    card = facts.policy.card
    game = facts.evaluator.game
    scores = facts.scores
    normalised = human_normalised(game.game, scores.mean_score)
    acting = {"q_values": f"greedy but for an epsilon of {card.epsilon:g}", "logits": "sampled"}
    yield f"# {_text(facts.name)}"
    yield f"A policy for {_text(game.game)}, trained by Qcade's {_text(card.agent)} for {card.step:,} steps."
    yield "## Score"
    yield f"**{summary(scores)}.**" + ("" if normalised is None else f" Human-normalised: {normalised:.1%}.")
    yield (
        f"These are raw scores of whole games, with their standard deviation, from one training run. The export played "
        f"them on seeds that training never used. Actions are {acting.get(card.output_kind, 'taken without noise')}. "
        f"The game is {_text(_game_description(facts))}."
    )
    if facts.has_video:
        yield f"[The first game]({files.VIDEO})"
    if facts.has_curve:
        yield f"![Score against steps]({files.CURVE})"


def _game_description(facts: CardInputs) -> str:
    """Describes the game, with no local path among its arguments."""
    game = facts.evaluator.game
    if isinstance(game, Gym) and game.kwargs:
        return game.describe().replace(str(game.kwargs), str(facts.policy.card.bindings["Gym.kwargs"]))
    return game.describe()


def _usage_section(facts: CardInputs) -> Iterator[str]:
    """Yields the paragraphs on how to run the policy, with Qcade and without."""
    spec = facts.evaluator.game.spec()
    card = facts.policy.card
    source = f"{SCHEME}{facts.repository}" if facts.repository else files.POLICY
    flags = f"--checkpoint={source} --episodes={facts.scores.episodes}"
    needs_imports = bool(game_risks(facts.policy))
    if needs_imports:
        flags += " --allow_imports"
    frame_order = ", oldest frame first" if spec.history > 1 else ""
    action_names = _text(", ".join(card.actions[:_MAX_ACTIONS_LISTED]))
    if len(card.actions) > _MAX_ACTIONS_LISTED:
        action_names += ", ..."
    yield "## Use it"
    yield f"Score it again, and record a video:\n\n```\nqcade --eval {flags}\n```"
    yield (
        f"It takes {spec.dtype} observations of shape `[batch, {', '.join(map(str, spec.observation_shape))}]`"
        f"{frame_order}, and gives {_OUTPUTS[card.output_kind]}. In order, they are "
        f"{action_names}. Without Qcade:"
    )
    size = facts.policy.state_size
    runtime = keras_runtime(bool(size))
    yield f"```python\n{runtime.example}\n```"
    if size:
        yield f"It is recurrent. `state` is float32 of shape `[batch, {size}]`: zeros at each game's start."
    if spec.action_parts:
        yield "They are the probabilities of each part's choices, side by side. Take the likeliest in each part."
    if spec.masked:
        yield (
            'Choose only among the actions that the env\'s `info["action_mask"]` allows. The network takes no mask, '
            "and its outputs for the other actions were never trained."
        )
    if facts.onnx_check:
        runtime = onnx_runtime(bool(size))
        yield f"```python\n{runtime.example}\n```"
        yield f"At the export, {facts.onnx_check}."
    code = stock_code(facts.evaluator.config, card, runtime, size)
    if code is None:
        yield "Stock Gymnasium wrappers do not give these observations, so this plays one game with Qcade."
        code = qcade_code(needs_imports, bool(size))
    elif isinstance(facts.evaluator.game, Atari):
        yield "This plays one game with stock Gymnasium and OpenCV, whose resizing differs a little from training's."
    else:
        yield "This plays one game with stock Gymnasium."
    yield f"```python\n{code}\n```"


def _repeat_section(facts: CardInputs) -> Iterator[str]:
    """Yields the paragraphs on how to train the policy again."""
    record = facts.record
    yield "## Repeat it"
    names = sorted(set(facts.local_paths.found.values()))
    if names:
        yield f"Its settings name files of its author's, which are not here: {_text(', '.join(names))}."
    if record is None:
        yield f"It was exported from a lone policy file, so `{files.CONFIG}` holds only the protocol, not the training."
        return
    yield f"```\nqcade --gin_file={files.CONFIG} --run_dir=repeat\n```"
    packages = record.get("packages")
    if isinstance(packages, dict):
        versions = ", ".join(f"{name} {version}" for name, version in packages.items())
        yield f"The run used {_text(record.get('backend'))}, with {_text(versions)}."
    modules = record.get("modules")
    if modules:
        yield f"It also needs its author's own code, which is not here: {_text(', '.join(map(str, modules)))}."


def _protocol(facts: CardInputs) -> Iterator[str]:
    bindings = facts.policy.card.bindings
    game = facts.evaluator.game
    if isinstance(game, Gym):  # the env's own limit may come first
        bindings = bindings | {"Gym.max_episode_steps": game.cap_steps}
    rows = ""
    for name, value in bindings.items():
        if value not in (None, []) and not migrations.is_hidden(name, value):
            rows += f"\n| {_text(name)} | {_text(repr(value))} |"
    yield f"## Protocol\n\n| Binding | Value |\n|---|---|{rows}"
