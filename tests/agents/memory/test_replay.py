"""Replay against a naive store of whole stacks."""

import collections
import itertools

import numpy as np
import pytest

from agents.clock import QLearning
from agents.config import Config
from agents.experience import Decision, Lesson
from agents.memory.replay import Replay, ReplayMemory, Window, Windows
from agents.memory.rollout import Rollout, RolloutMemory
from agents.memory.sum_tree import SumTree
from envs.atari import Atari
from envs.env import Env, Rules
from envs.protocol import Observation, Outcome, Spec, Transition

DISCOUNT = 0.9


class Dice:
    """Games of random length, with lives. Every frame is a number that was never seen before."""

    def __init__(self, num_envs, seed, ending=0.1):
        self.size, self.random, self.numbers = num_envs, np.random.default_rng(seed), itertools.count(1)
        self.lives, self.ending = np.full(num_envs, 10**6), ending

    def receive(self):
        frames = np.float32([[next(self.numbers)] for _ in range(self.size)])
        terminated, truncated, lost = self.random.random((3, self.size)) < self.ending
        self.lives = self.lives - lost
        mask = self.random.random((self.size, 4)) < 0.5
        return Outcome(frames, self.random.normal(size=self.size), terminated, truncated, self.lives, mask)

    def reset(self, seeds):
        return self.receive()

    def send(self, actions):
        pass


def dice(num_envs, history, seed=0, **options):
    spec = Spec((1,), "float32", history, False, tuple("abcd"), masked=True)
    env = Env(Dice(num_envs, seed, **options), spec, Rules(12, life_loss_terminal=True), num_envs)
    env.reset(seed)
    return env


def memory_for(env, settings, kind=ReplayMemory):
    return kind(Config([settings]), env.spec, env.num_envs, discount=DISCOUNT, seed=0, schedule_steps=100)


def step(env, memory):
    """Returns each env's whole step."""
    observation, actions = env.observation, env.simulator.random.integers(4, size=env.num_envs)
    transition = env.step(actions)
    memory.add(observation, Decision(actions, {"note": actions + 10}), transition)
    return [(index, observation, transition) for index in range(env.num_envs)]


def naive_transition(steps, n_step):
    env, observation, first = steps[0]
    reward, discount = 0.0, 1.0
    for _, _, transition in steps[:n_step]:
        reward, discount = reward + discount * transition.rewards[env], discount * DISCOUNT
        if transition.terminated[env] or transition.truncated[env]:
            break
    found = {"observations": observation.array[env], "masks": observation.mask[env], "actions": first.actions[env]}
    found |= {"rewards": reward, "discounts": discount * (not transition.terminated[env])}
    if found["discounts"]:
        found |= {"next_observations": transition.successor.array[env], "next_masks": transition.successor.mask[env]}
    return found


@pytest.mark.parametrize("prioritized", [False, True])
@pytest.mark.parametrize(
    ("num_envs", "history", "n_step", "slots"), [(1, 1, 1, 3), (3, 4, 1, 9), (2, 4, 5, 10), (3, 2, 3, 30)]
)
def test_agrees_with_a_naive_store_over_wrap_arounds(num_envs, history, n_step, slots, prioritized):
    env = dice(num_envs, history, seed=slots)
    memory = memory_for(env, Replay(capacity=num_envs * slots, warmup_steps=0, n_step=n_step, prioritized=prioritized))
    streams, places = [[] for _ in range(num_envs)], {}
    for time in range(120):
        for whole in step(env, memory):
            places[whole[1].array[whole[0]].ravel()[-1]] = (whole[0], time)
            streams[whole[0]].append(whole)
        if time < n_step:
            continue
        batch = memory.sample((6,))
        memory.feedback(batch, Lesson(1, {}, env.simulator.random.random(6)))
        for row, stack in enumerate(batch.observations):
            index, start = places[stack.ravel()[-1]]
            assert time - start < slots and batch.extras["note"][row] == batch.actions[row] + 10
            for name, expected in naive_transition(streams[index][start:], n_step).items():
                assert np.allclose(getattr(batch, name)[row], expected, atol=1e-5, rtol=0), name


def filled(**settings):
    env = dice(2, 2)
    memory = memory_for(env, Replay(capacity=24, warmup_steps=0, **settings))
    for _ in range(40):
        step(env, memory)
    return memory


def frequencies(batch):
    return {index: count / batch.indices.size for index, count in collections.Counter(batch.indices.tolist()).items()}


def test_both_samplers_reach_the_same_rows_evenly():
    uniform, prioritized = (frequencies(filled(prioritized=flag).sample((40_000,))) for flag in (False, True))
    assert 15 < len(uniform) <= 20  # of 24: each stream loses one to its stack and one to its window, and closing rows
    assert uniform == pytest.approx(prioritized, abs=0.005)
    assert prioritized == pytest.approx(dict.fromkeys(uniform, 1 / len(uniform)), abs=0.001)


def test_prioritized_frequencies_and_weights_follow_the_exact_distribution():
    memory = filled(prioritized=True, priority_alpha=0.5)
    batch = memory.sample((1000,))
    memory.feedback(batch, Lesson(1, {}, -(batch.indices + 1.0)))
    priorities = {index: (index + 1) ** 0.5 for index in frequencies(batch)}
    batch = memory.sample((40_000,), step=50)
    assert frequencies(batch) == pytest.approx(
        {i: p / sum(priorities.values()) for i, p in priorities.items()}, abs=0.002
    )
    expected = ((batch.indices + 1) ** 0.5 / min(priorities.values())) ** -0.7  # beta is halfway from 0.4 to 1
    np.testing.assert_allclose(batch.weights, expected, rtol=1e-4)


@pytest.mark.parametrize("size", [1, 32, 33, 5000])
def test_sum_tree_agrees_with_a_cumulative_sum(size):
    random, tree, naive = np.random.default_rng(size), SumTree(size), np.zeros(size)
    for _ in range(20):
        indices = random.choice(size, min(size, 10), replace=False)
        naive[indices] = random.random(len(indices)) * (np.arange(len(indices)) % 2 == 0)
        tree.set(indices, naive[indices])
        fractions = random.random(50)
        np.testing.assert_array_equal(tree.find(fractions), np.searchsorted(naive.cumsum(), fractions * naive.sum()))
        assert naive[tree.find(np.array([0, 1.0]))].all()


@pytest.mark.parametrize("num_envs", [1, 3, 16])
@pytest.mark.parametrize("steps_per_update", [0.5, 4, 7])
def test_the_number_of_envs_does_not_change_the_updates_a_step(num_envs, steps_per_update):
    env = dice(num_envs, 1)
    memory = memory_for(env, Replay(capacity=200, warmup_steps=48, steps_per_update=steps_per_update, batch_size=2))
    updates = 0
    for _ in range(384 // num_envs):
        step(env, memory)
        updates += sum(len(batch.actions) for batch in memory.due_batches(0))
    assert updates == 336 / steps_per_update


def test_an_atari_transition_takes_under_seven_and_a_half_kilobytes():
    spec, settings, no = Atari().spec(), Replay(capacity=1000, warmup_steps=0), np.zeros(2, bool)
    memory = ReplayMemory(Config([settings]), spec, 2, discount=1, seed=0, schedule_steps=1)
    observation, actions = Observation(np.zeros((2, 4, 84, 84), np.uint8)), np.zeros(2, np.int32)
    memory.add(observation, Decision(actions), Transition(actions, no, np.float32(no), no, no, no, observation, []))
    held = sum(column.nbytes for column in memory.streams.columns.values())
    assert held == ReplayMemory.size_bytes(Config([settings]), spec, 2) < 7500 * 1000


def test_a_rollout_finds_every_true_successor():
    env = dice(3, 2, ending=0.3)
    memory = memory_for(env, Rollout(length_steps=6), RolloutMemory)
    truncations = 0
    for _ in range(8):
        assert not list(memory.due_batches(0))
        transitions = [step(env, memory)[0][2] for _ in range(6)]
        (block,) = memory.due_batches(0)
        found = block.next_values(block.observations.sum(axis=(2, 3)), lambda seen: seen.array.sum(axis=(1, 2)))
        expected = np.array([transition.successor.array.sum(axis=(1, 2)) for transition in transitions])
        truncations += block.truncated[:-1].sum()
        np.testing.assert_array_equal(found[~block.terminated], expected[~block.terminated])
    assert truncations > 5


@pytest.mark.parametrize("prioritized", [False, True])
def test_windows_match_a_naive_store_across_ends_lives_and_the_write_head(prioritized):
    env, steps, seen = dice(2, history=3), [], collections.Counter()
    parts = [Replay(capacity=40, warmup_steps=0, prioritized=prioritized), Windows(window_steps=4)]
    memory = ReplayMemory(Config(parts), env.spec, 2, discount=DISCOUNT, seed=0, schedule_steps=100)
    for count in range(150):
        steps.append(step(env, memory))
        starts = {shown.array[i].tobytes(): (time, i) for time, row in enumerate(steps) for i, shown, _ in row}
        batch = memory.sample((8,)) if count > 4 else None
        for sample in range(8 if batch else 0):
            (time, i), found = starts[batch.observations[sample].tobytes()], Window(*(x[sample] for x in batch.window))
            expected = Window(*(np.zeros_like(array) for array in found))
            for offset in range(4):
                transition = steps[time + offset][i][2]
                ended, cut = transition.terminated[i], transition.truncated[i] and not transition.terminated[i]
                is_lost = transition.game_over[i] and not transition.truncated[i]
                values = 0 if is_lost else transition.successor.array[i], transition.actions[i], transition.rewards[i]
                for array, value in zip(expected, (*values, ended, cut, True), strict=True):
                    array[offset] = value
                if ended or cut:
                    break
            seen["over" if is_lost else "life" if ended else "cut" if cut else "whole"] += 1
            np.testing.assert_equal(tuple(found), tuple(expected))
    assert len(seen) == 4


def test_n_step_and_discount_follow_their_schedules():
    env = dice(1, history=1, ending=0)
    parts = [Replay(capacity=40, warmup_steps=0, n_step=[(0, 4), (100, 1)]), QLearning(discount=[(0, 0.5), (100, 0.8)])]
    memory = ReplayMemory(Config(parts), env.spec, 1, discount=0.8, seed=0, schedule_steps=100)
    rewards = [step(env, memory)[0][2].rewards[0] for _ in range(6)]
    for at, n_step, discount in ((0, 4, 0.5), (60, 2, 0.68), (500, 1, 0.8)):
        batch = memory.gather(np.zeros(1, int), np.zeros(1, int), step=at)
        expected = [rewards[:n_step] @ discount ** np.arange(n_step), discount**n_step]
        assert [batch.rewards[0], batch.discounts[0]] == pytest.approx(expected, rel=1e-5)
