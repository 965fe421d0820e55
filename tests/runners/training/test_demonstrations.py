import collections
import dataclasses
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from agents.config import Config
from agents.memory.replay import Replay, ReplayMemory
from envs.game import Game
from envs.settings import InputError
from runners.evaluation.play import Player, play
from runners.storage.policies import Card
from runners.storage.recordings import Recorder, protocol_of
from runners.training import demonstrations
from runners.training.build import build_agent, build_memory, build_trainer
from runners.training.checks import probe_config
from runners.training.demonstrations import fill_replay


class Counter(gymnasium.Env):
    """Shows the game's number and the step's, from 1, and pays the step's. Odd games end at 13, the others never."""

    observation_space, action_space = gymnasium.spaces.Box(0, 1e3, (2,)), gymnasium.spaces.Discrete(3)
    games = 0

    def reset(self, *, seed=None, options=None):
        Counter.games += 1
        self.now = np.array([Counter.games, 1], np.float32)
        return self.now, {}

    def step(self, action):
        self.now = self.now + np.float32([0, 1])
        return self.now, self.now[1] - 1, bool(self.now[0] % 2 and self.now[1] == 14), False, {}


gymnasium.register("Counter-v0", Counter)


def config_with(folder, **changes):
    bindings = {"Gym.kwargs": None, "Gym.history": 3, "Gym.max_episode_steps": 20, "Replay.demonstrations": str(folder)}
    return probe_config("dqn", "Counter-v0", bindings | {name.replace("_", ".", 1): v for name, v in changes.items()})


def record(folder, episodes=5, **options):
    config = config_with(folder)
    env, card = config[Game].build(2), Card("dqn", "Counter-v0", 0, "q_values", [], 1, {"Exploration.eval_epsilon": 0})
    player = Player(lambda seen, state: (np.eye(3)[seen.array[:, -1, 1].astype(int) % 3], np.zeros(2), None), card)
    recorder = Recorder(folder, env.spec, protocol_of(config, False), "test")
    return play(env, player, episodes, [0], recorder=recorder, **options)


def filled(config):
    memory = ReplayMemory(config, config[Game].spec(), config[Game].num_envs, discount=1, seed=0, schedule_steps=1)
    fill_replay(memory, config)
    return memory, memory.demonstrations_note


def stack(game, step):
    return [[game, past] if past > 0 else [0, 0] for past in range(step - 2, step + 1)]


@pytest.mark.parametrize(("num_envs", "group_bytes"), [(1, 10**8), (7, 10**8), (4, 200)])
def test_every_step_reaches_replay_once_as_it_was_played(num_envs, group_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(demonstrations, "_GROUP_BYTES", group_bytes)
    played = record(tmp_path).games
    memory, note = filled(config_with(tmp_path, Gym_num_envs=num_envs))
    assert note.endswith(f": {sum(game.length_steps for game in played)} steps") and note.startswith("5 games")
    streams, positions = np.divmod(np.flatnonzero(memory.streams.columns["is_start"]), memory.streams.slots)
    steps = collections.defaultdict(list)
    for seen, action, reward, discount, following in zip(*memory.gather(streams, positions)[:5], strict=True):
        game, step = seen[-1].astype(int)
        steps[game].append(step)
        assert seen.tolist() == stack(game, step) and action == step % 3
        if game % 2 and step == 13:
            assert (reward, discount) == (13, 0)
        elif discount:
            length = int(following[-1, 1]) - step
            assert following.tolist() == stack(game, step + length) and length in (1, 2)
            assert reward == sum(range(step, step + length))
        else:
            assert (game % 2, step, reward) == (1, 12, 25)
    assert len(steps) == 5 and {game % 2 for game in steps} == {0, 1}
    assert all(sorted(taken) == list(range(1, 14 if game % 2 else 21)) for game, taken in steps.items())


@pytest.mark.parametrize("prioritized", [False, True])
def test_they_are_sampled_but_make_no_update_due(prioritized, tmp_path):
    record(tmp_path)
    loop, _ = build_trainer(config_with(tmp_path, Replay_warmup_steps=0, Replay_prioritized=prioritized))
    assert (loop.memory.steps, loop.memory.updates_due) == (0, 0)
    batch = loop.memory.sample((500,))
    assert len(np.unique(batch.observations[:, -1], axis=0)) > 40
    assert (batch.actions == batch.observations[:, -1, 1] % 3).all() and (batch.rewards > 0).all()


def test_apex_spreads_them_over_every_actors_streams(tmp_path):
    record(tmp_path)
    bindings = {"Gym.history": 3, "Gym.num_envs": 2, "Apex.num_actors": 2, "Replay.demonstrations": str(tmp_path)}
    config = probe_config("apex", "Counter-v0", bindings | {"Gym.kwargs": None})
    memory = build_memory(build_agent(config, None), 2)
    fill_replay(memory, config)
    assert len(memory.streams.counts) == 4 and memory.streams.counts.min() > 15
    batch = memory.sample((200,))
    assert (batch.actions == batch.observations[:, -1, 1] % 3).all() and (batch.rewards > 0).all()


def test_a_small_replay_says_how_much_it_holds(tmp_path):
    record(tmp_path)
    memory, note = filled(config_with(tmp_path, Gym_num_envs=2, Replay_capacity=20, Replay_warmup_steps=0))
    assert f"Replay.capacity holds {memory.streams.columns['is_start'].sum()}" in note


def test_bad_recordings_are_refused(tmp_path):
    def refusal(config):
        with pytest.raises(InputError) as caught:
            filled(config)
        return str(caught.value)

    assert "does not exist" in refusal(config_with(tmp_path / "none"))
    assert "no recorded games" in refusal(config := config_with(tmp_path))
    record(tmp_path, episodes=1)
    assert "Gym.frame_skip was 1, and is 2 here" in refusal(config_with(tmp_path, Gym_frame_skip=2))
    assert "a game of Counter-v0" in refusal(config_with(tmp_path, Gym_game="CartPole-v1"))
    assert "too few" in refusal(Config([*config.parts.values(), dataclasses.replace(config[Replay], n_step=30)]))
    (path,) = tmp_path.iterdir()
    arrays = dict(np.load(path))
    for change, problem in [
        ({"actions": arrays["actions"] + 3}, "out of range"),
        ({"frames": arrays["frames"][:, :1]}, "expected frames"),
        ({"actions": arrays["actions"] + 0.5}, "expected actions of int32"),
        ({"rewards": np.array([print])}, "damaged"),  # a pickle
    ]:
        np.savez(path, **arrays | change)
        assert problem in refusal(config)
    path.write_bytes(path.read_bytes()[:-99])
    assert "cut short" in refusal(config)


def test_a_run_takes_a_policys_games_and_continues_without_the_files(cli, tiny_pong):
    protocol = [flag for flag in tiny_pong if "max_episode_frames" in flag or "sticky" in flag]
    evaluation = ["--eval", "--checkpoint=pong_ddqn", "--no_video", "--episodes=2", *protocol, "--record=games"]
    assert "2 games, 100 steps" in cli(*evaluation).out
    training = [*tiny_pong, "--gin_param=Replay.demonstrations=games"]
    refusal = cli(*training, "--gin_param=Filters.train=['noise']", status=2).err
    assert "another protocol" in refusal and not Path("run").exists()
    assert "2 games from games: 100 steps" in cli(*training, "--steps=2").out
    shutil.rmtree("games")
    assert "Continuing from step 2" in cli(*training, "--steps=4").out


def test_the_learners_settings_are_no_part_of_a_recording(tmp_path):
    record(tmp_path)
    learner = {"Gym_normalize_observations": True, "Gym_normalize_rewards": True, "Gym_history": 1}
    assert filled(config_with(tmp_path, **learner))[1].startswith("5 games")


def test_each_fault_of_a_recording_is_named(tmp_path, monkeypatch):
    record(tmp_path, episodes=1)
    (path,) = tmp_path.iterdir()
    with np.load(path) as archive:
        rows = dict(archive)
    faults = {
        "frames that are not finite": {"frames": rows["frames"] * np.nan},
        "names no game": {"qcade": '{"format": 1, "protocol": {}}'},
    }
    for message, change in faults.items():
        np.savez(path, **rows | change)
        with pytest.raises(InputError, match=message):
            filled(config_with(tmp_path))
    monkeypatch.setattr("runners.storage.recordings.available_memory_bytes", lambda: 100)
    with pytest.raises(InputError, match="of memory to be read"):
        filled(config_with(tmp_path))
