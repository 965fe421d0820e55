import os
from pathlib import Path

import pytest

from envs.settings import InputError
from runners.cli.train_flags import parse_arguments
from runners.config import shipped
from runners.config.command_line import overrides, parse_value
from runners.config.gin_files import read_gin_files
from runners.config.render import config_text
from runners.config.resolve import resolve, with_schedule_steps
from runners.training.finding import find_request, read_source


def request(*flags):
    given = parse_arguments([str(flag) for flag in flags])
    run_dir = given.run_dir and Path(given.run_dir).expanduser()
    return find_request(read_source(given.gin_file, run_dir, overrides(given)), overrides(given), run_dir, given.fresh)


def bindings(*flags):
    return request(*flags).config.bindings()


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e6", 1e6),
        (" 1_000_000 ", 10**6),
        ("-20", -20),
        ("dqn", "dqn"),
        ("true", True),
        ("FALSE", False),
        ("none", None),
        ("ALE/Pong-v5", "ALE/Pong-v5"),
        (r"runs\new\best.keras", r"runs\new\best.keras"),
        (r"'C:\Users\new\best.keras'", r"C:\Users\new\best.keras"),
        (r"'runs\\new'", r"runs\new"),
        (r".\runs\a b\best.keras", r".\runs\a b\best.keras"),
        ("../2024/best.keras", "../2024/best.keras"),
        ("[NOOP, right, 'LEFT']", ["NOOP", "right", "LEFT"]),
        ("[(0, 1.), ('10%', 1e-2)]", [(0, 1.0), ("10%", 0.01)]),
        ("{'slippery': false}", {"slippery": False}),
    ],
)
def test_values_on_the_command_line(text, value):
    assert parse_value(text) == value


@pytest.mark.parametrize(("config", "name"), [("memory_r2d2", "recurrent"), ("control", "normalization")])
def test_a_bare_none_chooses_the_option_of_that_name(config, name):
    assert bindings(f"--gin_file={config}")[f"Network.{name}"] != "none"
    assert bindings(f"--gin_file={config}", f"--gin_param=Network.{name}=none")[f"Network.{name}"] == "none"


@pytest.mark.parametrize("text", ["250000", "2.5e5", "250_000", "250000.0"])
def test_whole_numbers(text, tmp_path):
    (tmp_path / "my.gin").write_text(f"Replay.capacity = {text}")
    found = bindings(f"--gin_file={tmp_path}/my.gin", f"--steps={text}")
    assert [repr(found[name]) for name in ("Replay.capacity", "Experiment.steps")] == ["250000"] * 2


CLEAN = "# café\ninclude 'fast.gin'\nN = 3\nReplay.n_step = %N\n"
CLEAN += "Transfer.policy = 'runs\\new\\best.keras'\nAtari.game = 'Qbert'\n"


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("cp1252"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.rstrip().encode(),
        CLEAN.replace("Replay", "    Replay").replace("Atari", "  Atari").encode(),
        CLEAN.replace("Replay.n_step", "Replay:\n  n_step").encode(),
        CLEAN.replace("'fast.gin'", '"gin/fast.gin"').encode(),
    ],
)
def test_files_as_people_save_them(content, tmp_path, monkeypatch):
    (folder := tmp_path / "mes expériences").mkdir()
    (folder / "base.gin").write_bytes(content)
    (folder / "top.gin").write_text("include 'base.gin'")
    monkeypatch.chdir(tmp_path)
    Path("base.gin").write_text("Replay.n_step = 99")  # a decoy: the one beside the including file wins
    found = bindings(f"--gin_file={folder}/top.gin")
    names = ("Replay.n_step", "Atari.game", "Network.torso", "Transfer.policy")
    assert [found[name] for name in names] == [3, "qbert", "small", r"runs\new\best.keras"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n\nReplay.capacity 5", r"my.gin, line 3"),
        ("# one\nExperiment.agent = dqn\n", r"my.gin, line 2.*needs quotes"),
        ("Atari.frame_shape = (84,\n", r"my.gin, line 1"),
        ("\nAtari.game = 'pong\n", r"my.gin, line 2"),
        ("include 'other.gin'", r"include each other: my.gin -> other.gin -> my.gin"),
        ("include 'fsat.gin'", r"line 1: include fsat.gin: there is no such file. Did you mean gin/fast.gin"),
        ("import no_such_module", r"line 1: import no_such_module fails"),
        ("\nReplay.capcity = 5", r"my.gin, line 2: Replay.capcity is not a binding. Did you mean Replay.capacity"),
        ("steps = 5", r"nothing uses %steps"),
        ("Experiment.agent = @dqn", r"line 1.*plain values"),
        ("Rollout.epochs = 2", r"line 1: Rollout.epochs would have no effect: dqn on pong does not use Rollout"),
        ("#" * 1_000_001, r"1,000,000 bytes"),
        ("Experiment.seed = 1".encode("utf-16"), r"Save it as UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_files(content, message, cli, tmp_path):
    Path("my.gin").write_bytes(content if isinstance(content, bytes) else content.encode())
    Path("other.gin").write_text("include 'my.gin'")
    with pytest.raises(InputError, match=message):
        request("--gin_file=my.gin")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--game=pnog", "Did you mean pong?"),
        ("--agent=ddqm", "Did you mean ddqn?"),
        ("--gin_file=gin/pong_dqqn.gin", "Did you mean gin/pong_d"),
        ("--stpes=5", "Did you mean --steps?"),
        ("--steps=32.5", "Experiment.steps = 32.5: expected a whole number"),
        ("--steps=1,000", "expected a whole number"),
        ("--seed=-1", "Experiment.seed = -1 is out of range"),
        ("--backend=torch", "tensorflow, jax"),
        ("--episodes=3", "--episodes needs --eval"),
        ("--gin_param=Replay.capacity", "expected a name and a value"),
        ("--gin_param=Experiment.discount=0.9", "Did you mean QLearning.discount or"),
        ("--gin_param=Replay.batch_size=true", "Replay.batch_size = True: expected a whole number"),
        ("--gin_param=Atari.fire=1", "expected True or False"),
        ("--gin_param=QLearning.discount=1e999", "QLearning.discount = inf"),
        ("--gin_param=Atari.num_envs=0", "at least 1 and at most 1,024"),
        ("--gin_param=Atari.frame_shape=(84,9999)", "at most 512"),
        ("--gin_param=Atari.frame_shape=(8,8)", "larger frame_shape"),
        ("--gin_param=Atari.actions=[NOOP,LFET]", "Did you mean LEFT?"),
        ("--gin_param=Exploration.epsilon=[(0,2)]", "Exploration.epsilon = [(0, 2)] is out of range"),
        ("--gin_param=Exploration.epsilon=[(9,1),(5,0)]", "positions must rise"),
        ("--gin_param=Replay.capacity=1000", "Replay.warmup_steps = 5,000 is more than Replay.capacity = 1,000"),
        ("--gin_param=Replay.capacity=99 --gin_param=Replay.warmup_steps=9", "need at least 160"),
        ("--gin_param=Replay.capacity=1e10", "would fit"),
        (
            "--gin_param=Replay.prioritized=false --gin_param=Replay.priority_alpha=0.5",
            "Replay.priority_alpha would have no effect",
        ),
        ("--gin_param=QuantileHead.quantiles=5", "ddqn on pong does not use QuantileHead"),
        ("--agent=pg --gin_param=Network.dueling=true", "pg on pong does not use it"),
        ("--agent=pg --gin_param=Rollout.minibatches=7", "does not divide"),
        ("--agent=ddpg", "cannot take the discrete actions of pong"),
        ("--game=CartPole-v1 --gin_param=Atari.num_envs=2", "does not use Atari"),
        ("--game=CartPole-v1 --gin_param=Network.torso=impala", "needs pictures"),
        ("--gin_param=Filters.both=['crop(bottom=300)']", "inside the 210x160 frame"),
        ("--gin_param=Experiment.eval_levels=[{'game':'breakout'}]", "other observations or actions"),
        ("--gin_param=Transfer.policy=nothing.keras", "Transfer.policy: there is no policy file"),
        ("--seed=1 --gin_param=Experiment.seed=2", "different values"),
        ("--eval", "no saved policy"),
    ],
)
def test_refusals_are_one_message_and_write_nothing(flags, message, cli):
    limit = "--gin_param=Experiment.max_minutes=0.01"  # or a refusal that fails would train to the end
    result = cli("--gin_file=gin/pong_ddqn.gin", limit, *flags.split(), status=2)
    assert message in result.err and result.err.count("\n") == 1 and not result.out
    assert not os.listdir()


@pytest.mark.parametrize("text", ["", "\n# Experiment.steps = 5\n"])
def test_a_file_that_sets_nothing_gets_a_notice(text, tmp_path):
    (tmp_path / "mine.gin").write_text(text)
    (notice,) = request("--gin_file=fast", f"--gin_file={tmp_path / 'mine.gin'}").notices
    assert "mine.gin is empty" in notice


def test_an_id_outranks_the_files_and_a_parameter_outranks_the_id(cli):
    sticky = "Atari.sticky_probability"
    assert bindings("--gin_file=munchausen")[sticky] == 0.25
    assert bindings("--gin_file=munchausen", "--game=PongNoFrameskip-v4")[sticky] == 0
    assert bindings("--gin_file=dqn", "--game=ALE/Pong-v5", f"--gin_bindings={sticky}=0.1")[sticky] == 0.1
    (notice,) = request("--gin_file=dqn", "--game=Pong-v0").notices
    assert f"means pong with {sticky} = 0.25" in notice and "2 to 4 frames" in notice


def test_only_changes_that_affect_learning_get_a_folder_of_their_own():
    def folder(*flags):
        return request("--gin_file=pong_ddqn", *flags).run_dir.as_posix()

    same = ("--steps=9e6", "--seed=0", "--game=PongNoFrameskip-v4", "--gin_param=Experiment.eval_episodes=3")
    assert folder(*same) == "runs/pong_ddqn"
    assert folder("--seed=1", "--game=Ms Pacman", "--agent=dqn") == "runs/pong_ddqn-ms_pacman-dqn-seed=1"
    assert folder("--gin_param=Replay.capacity=2e5") == folder("--gin_param=Replay.capacity = 200_000")
    tricky = ["Transfer.policy=../a/b", "Transfer.policy=../a_b", "Optimizer.epsilon=0.1", "Exploration.epsilon=0.1"]
    folders = {folder(f"--gin_param={binding}") for binding in tricky} | {folder("--game=ALE/Pong-v5"), folder()}
    assert len(folders) == 6 and all(name.count("/") == 1 for name in folders)


def test_the_list_of_shipped_configs_is_complete():
    assert sorted(shipped.CONFIGS) == sorted(path.stem for path in shipped.CONFIG_FOLDER.iterdir())


@pytest.mark.parametrize("name", [name for name in shipped.CONFIGS if name != "mario"])  # which needs a ROM
def test_a_resolved_config_reads_back_as_itself(name, tmp_path):
    config = with_schedule_steps(resolve(read_gin_files([name]).bindings), 1000_000)
    (tmp_path / "config.gin").write_text(config_text(config))
    assert resolve(read_gin_files([tmp_path / "config.gin"]).bindings).bindings() == config.bindings()


@pytest.mark.parametrize("agent", ["dqn", "qr_dqn", "rainbow", "munchausen", "pqn", "pg", "ppo"])
@pytest.mark.parametrize("game", ["seaquest", "CartPole-v1"])
def test_shipped_configs_fit_other_agents_and_games(agent, game):
    for config in ("fast", agent):
        found = bindings(f"--gin_file={config}", f"--agent={agent}", f"--game={game}")
        assert (found["Network.torso"] == "mlp") == (game == "CartPole-v1")
        prioritized = ["dqn", "qr_dqn", "rainbow", "munchausen"] if config == "fast" else ["rainbow"]
        assert found.get("Replay.prioritized", False) == (agent in prioritized)


def test_a_target_period_turns_off_shipped_soft_updates_but_not_ones_own():
    period = "--gin_param=QLearning.target_period_steps=2000"
    assert bindings("--gin_file=fast")["QLearning.soft_target_rate"]
    found = bindings("--gin_file=fast", period)
    assert found["QLearning.target_period_steps"] == 2000 and found["QLearning.soft_target_rate"] is None
    with pytest.raises(InputError, match="target_period_steps would have no effect"):
        bindings("--gin_file=fast", period, "--gin_param=QLearning.soft_target_rate=0.1")
