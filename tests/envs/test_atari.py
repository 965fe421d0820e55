"""The real emulator. These also pin the facts about ale-py that the code relies on."""

import copy
import dataclasses
import subprocess
import sys

import numpy as np
import pytest

from envs.atari import Atari
from envs.filters import Filters
from envs.games import all_games, parse_game
from envs.protocol import random_actions
from envs.settings import InputError


def started(num_envs=1, seed=0, filters=(), film=False, **settings):
    env = Atari(**settings).build(num_envs, filters, film=film)
    env.reset(seed)
    return env


def random_steps(env, count, seed=0):
    random = np.random.default_rng(seed)
    return [env.step(random_actions(env.spec, env.observation, random)) for _ in range(count)]


def until_game_over(env, action=None):
    random, steps = np.random.default_rng(0), []
    while not steps or not steps[-1].game_over[0]:
        steps.append(env.step(random_actions(env.spec, env.observation, random) if action is None else [action]))
    return steps


@pytest.mark.parametrize(("shape", "history"), [((84, 84), 4), ((110, 84), 2)])
def test_stacks_start_zero_padded_with_the_oldest_frame_first(shape, history):
    env = started(2, frame_shape=shape, history=history)
    first = env.observation.array
    assert (first.shape, first.dtype) == ((2, history, *shape), np.uint8)
    assert first[:, -1].any() and not first[:, :-1].any()
    env.step([0, 0])
    np.testing.assert_array_equal(env.observation.array[:, -2], first[:, -1])


def test_scores_are_raw_and_whole_while_the_learner_sees_clipped_lives():
    shaped = until_game_over(started(game="space_invaders", life_loss_terminal=True))
    raw = until_game_over(started(game="space_invaders", clip_rewards=False))
    assert shaped[-1].episodes == raw[-1].episodes == [(0, sum(step.rewards[0] for step in raw), len(raw), False, None)]
    assert max(step.rewards[0] for step in shaped) == 1 < max(step.rewards[0] for step in raw)
    assert [sum(step.terminated[0] for step in steps) for steps in (shaped, raw)] == [3, 1]


def test_the_cap_truncates_with_a_true_successor():
    capped, endless = started(max_episode_frames=200), started()
    last, same_step = random_steps(capped, 50)[-1], random_steps(endless, 50)[-1]
    assert last.truncated[0] and last.game_over[0] and not last.terminated[0]
    assert last.episodes[0][2:4] == (50, True)
    np.testing.assert_array_equal(last.successor.array, same_step.successor.array)
    assert not capped.observation.array[:, :-1].any()


def test_fire_serves_after_every_lost_life():
    options = {"game": "breakout", "max_episode_frames": 2000, "sticky_probability": 0.25}
    assert until_game_over(started(**options), action=0)[-1].truncated[0]
    steps = until_game_over(started(**options, fire=True), action=0)
    assert steps[-1].terminated[0]
    assert [step.actions[0] for step in steps if step.overridden[0]] == [1] * 5 * 3  # 12 frames for each ball


@pytest.mark.parametrize(("sticky_probability", "frame_skip"), [(0.25, 1), (0.6, 4)])
def test_sticky_actions_swallow_no_serve(sticky_probability, frame_skip):
    options = {"sticky_probability": sticky_probability, "frame_skip": frame_skip, "max_episode_frames": 2000}
    env = started(4, game="breakout", fire=True, **options)
    games = []
    while len(games) < 12:
        games += env.step([0] * 4).episodes
    assert not any(game.truncated for game in games)


def test_random_starts_override_only_the_first_actions():
    env = started(3, random_start_steps=10)
    steps = [env.step([0, 0, 0]) for _ in range(12)]
    overridden, actions = np.array([step.overridden for step in steps]), np.array([step.actions for step in steps])
    assert actions[overridden].any() and not actions[~overridden].any() and not overridden[10:].any()


def test_action_sets():
    assert [Atari(actions=name).spec().num_actions for name in ("minimal", "full")] == [6, 18]
    subset, minimal = started(actions=["noop", "right", "left"]), started()
    for action in [1] * 20 + [2] * 20:
        np.testing.assert_array_equal(subset.step([action]).successor.array, minimal.step([action + 1]).successor.array)


def test_misuse_that_would_hang_the_emulator_raises():
    env = started()
    with pytest.raises(ValueError, match="from 0 to 5"):
        env.send([6])
    with pytest.raises(RuntimeError, match="without send"):
        env.receive()


def test_neighbouring_seeds_share_no_games():
    seeds = [set(started(2, seed).state()["seeds"]) for seed in (0, 0, 1)]
    assert seeds[0] == seeds[1] and not seeds[0] & seeds[2]


@pytest.mark.parametrize(
    "options", [{}, {"observation": "ram", "mode": 4}, {"filters": Filters(train=["resize", "noise"]).chain(True)}]
)
def test_restores_in_mid_game_with_sticky_actions(options):
    settings = {"game": "breakout", "sticky_probability": 0.25, "fire": True, "max_episode_frames": 600, **options}
    original, restored = started(2, random_start_steps=3, **settings), started(2, 9, random_start_steps=3, **settings)
    original.rules = restored.rules = dataclasses.replace(original.rules, reseed_after_steps=200)
    random_steps(original, 480)
    state = copy.deepcopy(original.state())
    assert max(map(len, state["actions"])) < 350 and any(state["restarts"])  # short logs, with unseeded resets
    restored.restore(state)
    for expected, found in zip(random_steps(original, 200), random_steps(restored, 200), strict=True):
        np.testing.assert_array_equal(found.successor.array, expected.successor.array)
        assert found.episodes == expected.episodes


def test_the_camera_sees_every_frame_of_the_same_game():
    env = started(2, film=True, sticky_probability=0.25, frame_shape=(210, 160), frame_skip=4)
    random = np.random.default_rng(0)
    for _ in range(100):
        frame = env.step(random.integers(6, size=2)).successor.array[0, -1]
        pictures = env.simulator.pictures()
    assert np.shape(pictures) == (4, 210, 160, 3)
    grey = np.max([picture @ [0.299, 0.587, 0.114] for picture in pictures[-2:]], axis=0)
    assert np.abs(grey - frame).max() <= 1


def test_filtered_frames_match_the_native_resize():
    native, python = (started(filters=filters) for filters in ((), Filters(both=["resize"]).chain(True)))
    frames = [random_steps(env, 40)[-1].successor.array.astype(int) for env in (native, python)]
    assert np.abs(frames[0] - frames[1]).max() <= 1


def test_modes_and_difficulties_change_the_game():
    frames = [random_steps(started(game="breakout", difficulty=level), 30)[-1].successor.array for level in (0, 1)]
    assert (frames[0] != frames[1]).any()
    with pytest.raises(InputError, match=r"Atari.mode = 3: breakout has the modes \[0, 4"):
        Atari(game="breakout", mode=3)


@pytest.mark.parametrize(
    ("name", "rom", "sticky", "skip"),
    [
        *((name, "ms_pacman", None, None) for name in ("ms_pacman", "MsPacman", "Ms Pacman", " Ms. Pac-Man ")),
        ("Q*bert", "qbert", None, None),
        ("Montezuma's Revenge", "montezuma_revenge", None, None),
        ("PongNoFrameskip-v4", "pong", 0, 4),
        ("ALE/Pong-v5", "pong", 0.25, 4),
        ("pong-V0", "pong", 0.25, 4),
        ("BreakoutDeterministic-v4", "breakout", 0, 4),
        ("SpaceInvadersDeterministic-v4", "space_invaders", 0, 3),
    ],
)
def test_game_spellings(name, rom, sticky, skip):
    game = parse_game(name)
    assert (game.rom, game.protocol.get("sticky_probability"), game.protocol.get("frame_skip")) == (rom, sticky, skip)
    assert bool(game.caveat) == (name == "pong-V0")


def test_ids_that_are_not_plain_games():
    assert parse_game("Breakout-ram-v4").protocol["observation"] == "ram"
    assert parse_game("CartPole-v0") is None
    assert len(all_games()) == 104
    with pytest.raises(InputError, match="one-player"):
        Atari(game="combat")


HELD_AT_EXIT = """
import threading
from envs.atari import Atari

env = Atari().build(2, film=True)
env.close()
env.close()
threading.Thread(target=lambda env: threading.Event().wait(), args=[env], daemon=True).start()
"""


def test_a_closed_env_that_a_program_still_holds_prints_no_warnings_at_exit(root):
    process = subprocess.run([sys.executable, "-c", HELD_AT_EXIT], cwd=root, capture_output=True, text=True)
    assert process.returncode == 0 and "leaked" not in process.stderr, process.stderr


def test_colour_frames_are_the_grey_ones_in_colour():
    grey, colour = (random_steps(started(game="qbert", colour=flag), 30)[-1].successor.array for flag in (False, True))
    assert colour.shape == (1, 4, 84, 84, 3) and np.ptp(colour, axis=-1).any()
    assert np.abs(colour @ [0.299, 0.587, 0.114] - grey).mean() < 1
    with pytest.raises(InputError, match="cannot go with Filters"):
        started(colour=True, filters=Filters(both=["resize"]).chain(True))


def test_root_rewards_are_in_units_of_the_smallest():
    raw, roots = (
        np.concatenate([step.rewards for step in random_steps(started(game="space_invaders", **options), 600)])
        for options in ({"clip_rewards": False}, {"clip_rewards": False, "root_rewards": True})
    )
    assert raw[raw > 0][0] == 5 and raw.max() > 5
    np.testing.assert_allclose(roots, np.sqrt(raw / 5), rtol=1e-6)


def test_a_game_is_cut_after_so_many_steps_with_no_reward():
    env = started(game="breakout", fire=True)
    env.rules = dataclasses.replace(env.rules, max_idle_steps=60)
    steps = random_steps(env, 600)
    marks = [-1, *(number for number, step in enumerate(steps) if step.rewards[0] or step.game_over[0])]
    gaps = dict(zip(marks[1:], np.diff(marks).tolist(), strict=True))
    cuts = [number for number, step in enumerate(steps) if step.truncated[0]]
    assert cuts and any(step.rewards[0] for step in steps)
    assert {gaps[number] for number in cuts} == {60} == {max(gaps.values())}
