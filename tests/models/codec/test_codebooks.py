"""Any number of codebooks, and what an encoder says about its work."""

import numpy as np
import pytest

from packer.core.errors import UsageError
from packer.models import codec
from tests.models.codec.support import BF16, CLIPS, FP32, TINY, noise


@pytest.fixture(params=[TINY, "mimi"], ids=["moss", "mimi"])
def choice(request):
    if request.param == "mimi":
        request.getfixturevalue("mimi_weights")
    return request.param


def test_fewer_codebooks_are_the_first_columns_of_all_and_decode_too(choice):
    clip = CLIPS["mono_3s"][:30_000]
    [every] = codec.load_encoder(choice, BF16, None).encode([clip])
    [twelve] = codec.load_encoder(choice, BF16).encode([clip])
    assert every.shape[1] == codec.describe(choice, None).codebooks == 32
    np.testing.assert_array_equal(every[:, :12], twelve)

    decoder = codec.load_decoder(choice, FP32)
    one, some, whole = decoder.decode([every[:4, :1], twelve[:4], every[:4]])
    assert one.shape == some.shape == whole.shape
    assert not np.array_equal(one, some) and not np.array_equal(some, whole)
    np.testing.assert_array_equal(some, decoder.decode([twelve[:4]])[0])


@pytest.mark.parametrize("codebooks", [0, 33])
def test_a_count_that_the_checkpoint_lacks_is_refused(codebooks):
    with pytest.raises(UsageError, match=f"--codebooks is {codebooks}, but moss-v2 has 32"):
        codec.describe("moss-v2", codebooks)


def test_progress_adds_up_to_the_seconds_of_audio():
    steps = []
    codec.load_encoder(TINY, FP32).encode([noise(1), noise(48_000 * 42)], steps.append)
    assert len(steps) > 1 and sum(steps) == pytest.approx(42 + 1 / 48_000)


def test_the_kernels_are_named_as_they_are_chosen():
    assert codec.kernels(TINY, FP32) == codec.load_encoder(TINY, FP32).network.ops.name
