import json
import re
from pathlib import Path

import gymnasium
import keras
import numpy as np
import pytest

import qcade
from runners.training import checks


def test_the_head_network_and_env_of_the_docs_train_together(cli, listings, forget_user_code):
    for listing in listings("extending.md", "python") + listings("extending.md", "gin"):
        if named := re.match(r"# (\w+\.\w+)\n", listing):
            Path(named[1]).write_text(listing)
    listed = cli("--gin_file=mine.gin", "--list").out
    assert all(text in listed for text in ("Expectile Double DQN", "a gated linear unit", "ExpectileHead.expectile"))

    assert "observations of 6 (from one-hot of 6), 2 masked actions" in cli("--gin_file=mine.gin").out
    assert 0 < json.loads(Path("runs/mine/metrics.jsonl").read_text().splitlines()[-1])["too_low"] < 1
    assert keras.saving.load_model("runs/mine/latest.keras").get_layer("gate").units == 64

    Path("my_env.py").write_text(Path("my_env.py").read_text() + "# edited since")
    assert qcade.evaluate("runs/mine", 1).mean_score == -5  # with the modules that this program has loaded

    forget_user_code()
    for module in Path().glob("*.py"):
        module.unlink()
    assert "Mean score: -5.00" in cli("--run_dir=runs/mine", "--eval", "--episodes=1", "--no_video").out  # no detour


def test_the_auxiliary_loss_of_the_docs_is_checked_on_pictures_and_refused_on_vectors(cli, listings, monkeypatch):
    (listing,) = [text for text in listings("extending.md", "python") if text.startswith("# my_inverse.py")]
    Path("my_inverse.py").write_text(listing)
    Path("mine.gin").write_text("import my_inverse\nExperiment.agent = 'inverse'")
    assert "'inverse' needs pictures" in cli("--gin_file=mine.gin", "--game=CartPole-v1", status=2).err
    monkeypatch.setattr(checks, "_SMALL", checks._SMALL | {"Experiment.steps": 1600})
    assert cli("--gin_file=mine.gin", "--check").out.count("passed") == 3


@pytest.mark.parametrize("flags", [[], ["--check"]])
def test_a_head_with_no_loss_is_refused_before_any_step(cli, flags):
    qcade.register_agent("mine", recipe(qcade.QAgent, qcade.Head, qcade.MaxTarget))
    assert "'mine' has no loss" in cli("--agent=mine", "--game=CartPole-v1", *flags, status=2).err
    assert not list(Path().iterdir())


class Restless(qcade.Settings):
    discount: float = qcade.setting(0.99, "of rewards", low=0, high=1)
    period: int = qcade.setting(7, "decisions between random ones", low=1)


class FromScratch(qcade.Agent):
    """Q-learning with no target network, from nothing but the exported names."""

    uses = (*qcade.Agent.uses, Restless)
    output_kind = "q_values"

    def __init__(self, blueprint):
        super().__init__(blueprint)
        self.discount = self.config[Restless].discount
        self.progress["decisions"] = 0
        self.q_values = self.compile_forward(lambda observations: self.policy_outputs(self.network(observations)))
        self.update = self.compile_update(self.loss, self.network.trainable_variables)

    def build_network(self, builder):
        inputs, features = builder.features()
        return keras.Model(inputs, builder.per_action(builder.hidden(features), 1, "q"))

    def policy_outputs(self, outputs):
        return outputs[:, :, 0]

    def count(self):
        self.progress["decisions"] += 1
        return self.progress["decisions"]

    def act(self, observation, step):
        q_values = self.q_values(observation.array)
        is_random = self.count() % self.config[Restless].period == 0
        return qcade.Decision(np.argmax(self.random.random(q_values.shape) if is_random else q_values, axis=1))

    def assess(self, observation):
        q_values = self.q_values(observation.array)
        return q_values, q_values.max(axis=1)

    def learn(self, batch, step):
        return self.update(batch, self.learning_rate(step))

    def loss(self, batch):
        following = keras.ops.stop_gradient(keras.ops.max(self.network(batch.next_observations), axis=(1, 2)))
        taken = qcade.select(self.policy_outputs(self.network(batch.observations)), batch.actions)
        return qcade.Loss(qcade.huber(batch.rewards + batch.discounts * following - taken))


class Forgetful(FromScratch):
    """Its counter is in no checkpoint, it never bootstraps, and it learns to avoid reward."""

    decisions = 0

    def count(self):
        self.decisions += 1
        return self.decisions

    def loss(self, batch):
        return super().loss(batch._replace(rewards=-batch.rewards, discounts=0 * batch.discounts))


def recipe(agent, *parts):
    return qcade.Recipe("Mine", agent, qcade.ReplayMemory, *parts)


def test_an_agent_from_scratch_passes_the_checks():
    qcade.register_agent("mine", recipe(FromScratch))
    assert qcade.check_learns("mine", {"Experiment.steps": 800}) >= 0.9
    value = qcade.check_bootstraps("mine", {"Experiment.steps": 800})
    assert value == pytest.approx(4, rel=0.1)  # its own discount was made small too


def test_the_command_reports_each_check_that_a_broken_agent_fails(cli, monkeypatch):
    monkeypatch.setattr(checks, "_SMALL", checks._SMALL | {"Experiment.steps": 400, "Replay.steps_per_update": 32})
    qcade.register_agent("mine", recipe(Forgetful))
    heading, *lines = cli("--agent=mine", "--game=CartPole-v1", "--check", status=1).out.splitlines()
    assert "on probe tasks" in heading
    assert [line.split(": ")[1] for line in lines] == ["FAILED"] * 3
    assert "differ after a resume" in lines[2]


def test_a_check_names_a_loss_that_is_not_finite():
    class Overflowing(FromScratch):
        def loss(self, batch):
            return qcade.Loss(super().loss(batch).per_sample / 0.0)

    qcade.register_agent("mine", recipe(Overflowing))
    with pytest.raises(ArithmeticError, match="the loss is not finite"):
        qcade.check_learns("mine", {"Experiment.steps": 200})


def test_registering_again_replaces_a_part_as_a_notebook_cell_would():
    for default in (1, 2):

        class Cell(qcade.Head):
            level: int = qcade.setting(default, "anything")

        qcade.register_agent("mine", recipe(qcade.QAgent, Cell, qcade.MaxTarget))
        qcade.register_env("Mine-v0", lambda: gymnasium.make("CartPole-v1").unwrapped, max_episode_steps=default)
    loop = qcade.build(qcade.Experiment(agent="mine"), qcade.Gym(game="Mine-v0"), qcade.Replay(warmup_steps=100))
    assert loop.agent.head == Cell(level=2)
    assert [len(loop.iterate()[0]) for _ in range(2)] == [0, 8]


class Replay(qcade.Head):
    """Takes the name of a built-in class."""


class Bare(FromScratch):
    uses = (Restless,)


@pytest.mark.parametrize(
    ("register", "arguments", "message"),
    [
        (qcade.register_agent, ("dqn", recipe(FromScratch)), "has the agent 'dqn' already"),
        (qcade.register_agent, (recipe(FromScratch), "mine"), "takes a name first"),
        (qcade.register_agent, ("mine", FromScratch), "needs a Recipe"),
        (qcade.register_agent, ("mine", recipe(qcade.QAgent)), "needs head="),
        (qcade.register_agent, ("mine", recipe(qcade.QAgent, qcade.ScalarHead)), "needs target="),
        (qcade.register_agent, ("mine", recipe(FromScratch, qcade.ScalarHead())), "not an instance"),
        (qcade.register_agent, ("mine", recipe(FromScratch, Replay)), "has settings named Replay already"),
        (qcade.register_agent, ("mine", recipe(Bare)), "needs Network in `uses`"),
        (qcade.register_network, ("mlp", qcade.Torso("Mine")), "has the network 'mlp' already"),
        (qcade.register_network, ("mine", print), "needs a Torso"),
        (qcade.register_env, ("Breakout-v0", gymnasium.Env), "names an Atari game"),
        (qcade.register_env, ("Mine-v0", gymnasium.Env()), "needs a class"),
        (qcade.register_env, ("my env", gymnasium.Env), "cannot be registered"),
        (qcade.check_learns, ("dqnn",), "Did you mean dqn"),
    ],
)
def test_a_mistake_is_refused_by_name(register, arguments, message):
    with pytest.raises(qcade.InputError, match=message):
        register(*arguments)


@pytest.mark.parametrize(
    ("module", "source", "message"),
    [
        ("mine", "import json\njson.loads('{')", r"import mine fails: JSONDecodeError.*mine\.py, line 2"),
        ("mine", "def broken(:", r"SyntaxError.*mine\.py, line 1\)\.$"),
        ("mine", "import not_installed", r"No module named 'not_installed'.*mine\.py, line 1"),
        ("mine", "import qcade\nqcade.register_network('mlp', None)", "import mine: Qcade has the network"),
        ("envs", "", r"cannot load your envs\.py: another module has that name"),
    ],
)
def test_a_module_that_cannot_load_gets_one_message(cli, module, source, message):
    Path(f"{module}.py").write_text(source)
    Path("mine.gin").write_text(f"import {module}\n")
    (line,) = cli("--gin_file=mine.gin", status=2).err.splitlines()
    assert "mine.gin, line 1" in line and re.search(message, line)
    assert sorted(path.name for path in Path().iterdir()) == sorted([f"{module}.py", "mine.gin"])
