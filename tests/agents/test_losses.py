"""Every loss against values worked out by hand. Decoys lie where a wrong argmax would land."""

import math

import numpy as np
import pytest
from keras import ops

from agents.memory.replay import Batch
from agents.parts.heads import CategoricalHead, QuantileHead, ScalarHead
from agents.parts.returns import lambda_returns
from agents.parts.targets import DoubleTarget, MaxTarget, Munchausen

ZEROS = np.zeros((3, 1))


def tensor(values, dtype="float32"):
    return ops.convert_to_tensor(np.array(values, dtype))


def assert_close(found, expected):
    np.testing.assert_allclose(np.asarray(found), expected, rtol=1e-5, atol=1e-5)


def test_scalar_loss():
    arguments = tensor([[1], [0], [2]]), tensor([0.5, 1, 1]), tensor([0.5, 0.5, 0]), tensor([[2], [4], [99]])
    assert_close(ScalarHead().loss(*arguments).errors, [0.5, 3, -1])
    assert_close(ScalarHead().loss(*arguments).per_sample, [0.125, 2.5, 0.5])
    assert_close(ScalarHead(huber_delta=None).loss(*arguments).per_sample, [0.25, 9, 1])


def test_quantile_loss():
    # Targets 0.5 and 3. Level 1/4, at 0: errors 0.5 and 3. Level 3/4, at 1: errors -0.5 and 2.
    loss = QuantileHead(quantiles=2).loss(tensor([[0, 1]]), tensor([1]), tensor([0.5]), tensor([[-1, 4]]))
    assert_close(loss.per_sample, [(0.25 * 0.125 + 0.25 * 2.5) / 2 + (0.25 * 0.125 + 0.75 * 1.5) / 2])


def test_categorical_loss():
    head, taken = CategoricalHead(atoms=3, min_value=-1, max_value=1), np.log([0.2, 0.3, 0.5])
    following = tensor(np.log([[0.5, 0.25, 0.25]] * 2))
    loss = head.loss(tensor([taken, taken]), tensor([0.75, 0]), tensor([0.5, 0]), following)
    # The atoms move to 0.25, 0.75 and 1.25, which is clipped. After a termination, all land exactly on an atom.
    projected = np.array([0.5 * 0.75 + 0.25 * 0.25, 0.5 * 0.25 + 0.25 * 0.75 + 0.25])
    assert_close(loss.per_sample, [-projected @ taken[1:], -taken[1]])
    assert_close(loss.errors[0], projected @ (np.log(projected) - taken[1:]))
    assert_close(head.q_values(tensor([[taken]])), [[0.3]])


def target_of(rule, next_masks=None):
    batch = Batch("now", tensor([1], "int32"), tensor([1]), None, "next", None, next_masks)
    online = {"now": [[[0], [0], [0]]], "next": [[[1], [9], [2]]]}
    target = {"now": [[[0], [-1], [-50]]], "next": [[[5], [3], [4]]]}
    rewards, following = rule(batch, ScalarHead(), lambda key: tensor(online[key]), lambda key: tensor(target[key]))
    return float(rewards[0]), float(following[0, 0])


def test_max_and_double_targets():
    assert target_of(MaxTarget()) == (1, 5)
    assert target_of(DoubleTarget()) == (1, 3)
    for rule in (MaxTarget(), DoubleTarget()):
        assert target_of(rule, tensor([[False, False, True]], "bool")) == (1, 4)


def test_munchausen_target():
    soft_value = 2 * math.log(math.exp(2.5) + math.exp(1.5) + math.exp(2))
    log_policy = -1 - 2 * math.log(1 + math.exp(-0.5) + math.exp(-25))
    assert_close(target_of(Munchausen(temperature=2, alpha=0.5, log_policy_floor=-9)), (1 + log_policy / 2, soft_value))
    assert_close(target_of(Munchausen(temperature=2, alpha=0.5)), (0.5, soft_value))
    assert_close(target_of(Munchausen(temperature=2, alpha=0), tensor([[False, True, False]], "bool")), (1, 3))
    uniform = -2 * math.log(3)
    online = Munchausen(temperature=2, alpha=0.5, log_policy_floor=-9, online_policy=True)
    assert_close(target_of(online), (1 + uniform / 2, soft_value))


@pytest.mark.parametrize(("decay", "expected"), [(1, [2.5, 3, 2, 24]), (0, [6, 3, 2, 24]), (0.5, [4.25, 3, 2, 24])])
def test_lambda_returns_stop_at_terminations_and_bootstrap_at_truncations(decay, expected):
    rewards, next_values = np.array([[1], [-7], [2], [4]]), np.array([[10], [20], [30], [40]])
    terminated, truncated = np.array([[0], [0], [1], [0]], bool), np.array([[0], [1], [0], [0]], bool)
    assert_close(lambda_returns(rewards, next_values, terminated, truncated, 0.5, decay)[:, 0], expected)


def rollout_batch(**columns):
    size = len(columns["draws"])
    defaults = {"observations": np.zeros((size, 3)), "chosen": [1] * size, "returns": [0] * size}
    defaults |= {"log_probabilities": [0] * size}
    return {name: tensor(values) for name, values in (defaults | columns).items()} | {"masks": None}


def test_policy_gradient_loss(linear_agent):
    weights = {"head_policy": [np.zeros((3, 2)), np.log([0.25, 0.75])], "head_state_value": [ZEROS, [1]]}
    batch = rollout_batch(draws=[0, 1], advantages=[2, 2], returns=[3, 3], chosen=[1, 0])
    loss = linear_agent("pg", weights).loss(batch | {"draws": tensor([0, 1], "int32")})
    rest = 0.5 * 0.5 * 2**2 + 0.01 * (0.25 * math.log(0.25) + 0.75 * math.log(0.75))
    assert_close(loss.per_sample, [-2 * math.log(0.25) + rest, rest])  # the env chose the second action


def test_gaussian_policy_loss(linear_agent):
    weights = {"head_policy": [ZEROS, [0.5]], "head_log_std": [[[0]], [math.log(2)]]}
    agent = linear_agent("pg", weights, {"Gym.kwargs": {"continuous": True}})
    loss = agent.loss(rollout_batch(draws=[[2.5]], advantages=[1]))
    assert_close(loss.metrics["policy_loss"], [0.5 + math.log(2 * math.sqrt(2 * math.pi))])
    assert_close(loss.metrics["entropy"], [0.5 * math.log(2 * math.pi * math.e * 4)])


def test_ppo_clips_only_what_would_flatter_it(make_agent):
    now, before = tensor(np.log([0.6, 0.6, 0.2, 0.2, 0.44])), tensor(np.log([0.4] * 5))
    loss = make_agent("ppo").policy_loss(now, before, tensor([2, -2, 2, -2, 1]), clip_range=0.2)
    assert_close(loss.per_sample, [-2.4, 3, -1, 1.6, -1.1])


def test_pqn_loss(linear_agent):
    agent = linear_agent("pqn", {"head_q": [np.zeros((3, 2)), [1, 5]]}, {"ScalarHead.huber_delta": None})
    batch = {"observations": tensor(np.zeros((2, 3))), "actions": tensor([0, 1], "int32"), "returns": tensor([3, 2])}
    assert_close(agent.loss(batch).per_sample, [4, 9])


def replay_batch(actions, rewards, discounts, **more):
    """One update."""
    observations = np.zeros((1, len(rewards), 3), np.float32)
    return Batch(observations, actions[None], np.float32([rewards]), np.float32([discounts]), observations, **more)


def test_ddpg_losses_each_train_their_own_network(linear_agent):
    agent = linear_agent("ddpg", {"head_actions": [ZEROS, [math.atanh(0.5)]]})
    agent.critic.set_weights([np.array([[0], [0], [0], [2]]), np.array([1])])  # q = 2 a + 1
    agent.target_critic.set_weights([np.array([[0], [0], [0], [4]]), np.array([0])])
    agent.target_network.set_weights([ZEROS, np.array([math.atanh(0.25)])])
    lesson = agent.learn(replay_batch(np.float32([[0]]), [3], [0.5]), 0)
    assert_close(lesson.metrics["critic_loss"], [(3 + 0.5 * 1 - 1) ** 2])
    assert_close(lesson.metrics["actor_loss"], [-2])
    # The action taken was 0, so only a leak from the actor's loss could move the critic's weight on it.
    assert_close(agent.critic.get_weights()[0][3], [2])
    assert agent.critic.get_weights()[1] > 1 and agent.network.get_weights()[1] > math.atanh(0.5)


def test_importance_weights_apply_per_sample(linear_agent):
    batch = replay_batch(np.int32([0, 1]), [1, 3], [0, 0], weights=np.float32([[1, 0.1]]))
    lesson = linear_agent("dqn", {}).learn(batch, 0)
    assert_close(lesson.metrics["loss"], [(0.5 + 0.1 * 2.5) / 2])
    assert_close(lesson.errors, [[1, 3]])


def test_munchausen_mixes_categorical_distributions_and_adds_the_entropy_bonus():
    head = CategoricalHead(atoms=5, min_value=-1, max_value=3)
    logits = tensor(np.log([[[1e-20, 1, 1e-20, 1e-20, 1e-20], [1e-20, 1e-20, 1, 1e-20, 1e-20]]]))  # Q is 0 and 1
    batch = Batch(None, None, tensor([0]), None, None)
    _, following = Munchausen(temperature=1, alpha=0)(batch, head, None, lambda _: logits)
    low, high = 1 / (1 + math.e), math.e / (1 + math.e)  # the policy
    bonus = math.log(1 + math.e) - high
    assert_close(head.q_values(following), [1.3132617])
    assert_close(ops.softmax(following), [[0, low * (1 - bonus), low * bonus + high * (1 - bonus), high * bonus, 0]])
