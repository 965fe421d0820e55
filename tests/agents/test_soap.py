import keras
import numpy as np
import pytest

from agents.experience import Loss
from agents.parts import soap
from agents.parts.updates import Optimizer, Update
from envs.settings import InputError
from runners.training import checks

OFTEN = {"covariance_period": 2, "basis_period": 4, "covariance_decay": 0.8}


def descend(gradients, **kwargs):
    weights = keras.Variable(np.zeros(gradients.shape[1:], np.float32))
    settings = Optimizer(name="soap", adam_betas=(0.9, 0.95), epsilon=1e-3, kwargs=kwargs)
    Update(lambda batch: Loss(keras.ops.sum(batch * weights)[None]), [weights], [], settings)(gradients[:, None], 0.1)
    return weights.numpy()


def reference(gradients, turning):
    """In float64, with the momentum in the weights' own axes. Only the sides in `turning` leave theirs."""
    shape = gradients.shape[1:]
    gradients = np.float64(gradients).reshape(len(gradients), -1, shape[-1])
    bases = [np.eye(side) for side in gradients.shape[1:]]
    covariances, weights, momentum, second = [0, 0], 0, 0, 0
    for count, gradient in enumerate(gradients):
        left, right = bases
        momentum = 0.9 * momentum + 0.1 * gradient
        second = 0.95 * second + 0.05 * (left.T @ gradient @ right) ** 2
        denominator = np.sqrt(second / (1 - 0.95 ** (count + 1))) + 1e-3
        weights -= 0.1 * left @ (left.T @ momentum @ right / (1 - 0.9 ** (count + 1)) / denominator) @ right.T
        for side in turning:
            if count % 2 == 0:
                covariances[side] = 0.8 * covariances[side] + (gradient.T @ gradient if side else gradient @ gradient.T)
            if count % 4 == 0:
                bases[side] = np.linalg.qr(covariances[side] @ bases[side])[0]
        second = ((left.T @ bases[0]) ** 2).T @ second @ (right.T @ bases[1]) ** 2
    return weights.reshape(shape)


def random_gradients(shape):
    return np.random.default_rng(0).standard_normal((11, *shape), np.float32)


@pytest.mark.parametrize("shape", [(3, 3), (2, 1, 2, 4)])
def test_matches_a_naive_reference(shape):
    gradients = random_gradients(shape)
    np.testing.assert_allclose(descend(gradients, **OFTEN), reference(gradients, (0, 1)), atol=2e-3)


def test_vectors_and_long_sides_keep_their_axes(monkeypatch):
    monkeypatch.setattr(soap, "MOST_AXES", 4)
    for shape, turning in (((3,), ()), ((5, 3), (1,))):
        gradients = random_gradients(shape)
        np.testing.assert_allclose(descend(gradients, **OFTEN), reference(gradients, turning), atol=2e-3)


def test_a_layer_with_no_gradient_stays_as_it_is():
    assert (descend(np.zeros((9, 3, 2), np.float32), **OFTEN) == 0).all()


@pytest.mark.parametrize("faintest", [1e-10, 1e-14, 1e-18])
def test_the_axes_stay_orthogonal_as_units_die(faintest):
    gradients = random_gradients((48, 64)) * np.geomspace(0.01, faintest, 48, dtype=np.float32)[:, None]
    weights = keras.Variable(np.zeros((48, 64), np.float32))
    settings = Optimizer(name="soap", kwargs=OFTEN)
    update = Update(lambda batch: Loss(keras.ops.sum(batch * weights)[None]), [weights], [], settings)
    for gradient in gradients:
        update(gradient[None, None], 0.1)
        for basis in update.optimizer._bases[0].values():
            np.testing.assert_allclose(basis.numpy().T @ basis.numpy(), np.eye(basis.shape[0]), atol=1e-5)


def test_learns_a_faint_direction_that_adam_does_not():
    random = np.random.default_rng(0)
    mixing = np.linalg.qr(random.normal(size=(8, 8)))[0]
    inputs = np.float32(random.normal(size=(400, 32, 8)) * np.geomspace(1, 0.02, 8) @ mixing)
    wanted = np.float32(mixing.T @ np.ones((8, 2)))

    def distance(name):
        weights = keras.Variable(np.zeros((8, 2), np.float32))
        settings = Optimizer(name=name, adam_betas=(0.9, 0.9), epsilon=1e-12)
        Update(lambda x: Loss(keras.ops.sum((x @ (weights - wanted)) ** 2, 1)), [weights], [], settings)(inputs, 0.02)
        return np.abs(mixing @ (weights.numpy() - wanted)).max()

    assert distance("soap") < 0.1 and distance("adam") > 0.5


def test_an_agent_resumes_bit_for_bit():
    checks.check_resumes("munchausen", {"Optimizer.name": "soap", "Optimizer.kwargs": OFTEN})


@pytest.mark.parametrize("kwargs", [{"basis_period": 0}, {"covariance_period": "2"}, {"covariance_decay": 1}])
def test_bad_arguments_are_refused(kwargs):
    with pytest.raises(InputError, match="the periods count updates"):
        Optimizer(name="soap", kwargs=kwargs).build()
