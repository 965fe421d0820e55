import numpy as np
import pytest
from skimage.transform import resize_local_mean

from envs.filters import Filters, Pipeline
from envs.settings import InputError

FRAME = np.arange(16, dtype=np.uint8).reshape(4, 4) * 10


def apply(filters, frame=FRAME, shape=(4, 4), training=True):
    return Pipeline(filters.chain(training), shape)(frame, np.random.default_rng(0))


def test_filters_run_in_order_and_end_with_a_resize():
    filters = Filters(both=["crop(bottom=2)"], train=["blackout(left=2)"], eval=["blackout(right=2)"])
    assert apply(filters, shape=(1, 2)).tolist() == [[25, 0]]
    assert apply(filters, shape=(1, 2), training=False).tolist() == [[0, 45]]
    assert FRAME[0, 3] == 30


@pytest.mark.parametrize("channels", [(), (3,)])
def test_resize_is_scikit_images(channels):
    frame = np.random.default_rng(0).integers(256, size=(21, 16, *channels), dtype=np.uint8)
    expected = resize_local_mean(frame, (11, 7), preserve_range=True)
    np.testing.assert_allclose(apply(Filters(), frame, (11, 7)), expected, atol=0.501)


def test_noise_has_the_standard_deviation_asked_for_and_does_not_wrap():
    assert apply(Filters(both=["noise(std=5)"]), np.full((99, 99), 99), (99, 99)).std() == pytest.approx(5, rel=0.05)
    assert apply(Filters(both=["noise(std=5)"]), np.zeros((99, 99), np.uint8), (99, 99)).max() < 30


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("corp(top=1)", "Did you mean crop"),
        ("crop(1)", "name each argument"),
        ("crop(tpo=1)", "tpo"),
        ("crop(top=print(1))", "expected a filter"),
        ("crop(bottom=5)", "inside the 4x4 frame"),
    ],
)
def test_bad_filters_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        apply(Filters(both=[text]))
