"""Our Mimi, which streams, against that of transformers in one pass, on the real weights."""

import numpy as np
import pytest
import torch

from packer.core.hardware import Placement
from packer.models import codec
from tests.models.codec.support import CLIPS

SPEECH = CLIPS["mono_25s"][::2][: 1920 * 140 - 700]  # longer than the window, and ends within a frame


@pytest.fixture(scope="module")
def reference(mimi_weights):
    from transformers import MimiModel

    model = MimiModel.from_pretrained(mimi_weights)
    with torch.inference_mode():
        codes = model.encode(torch.from_numpy(np.pad(SPEECH.T, ((0, 0), (0, 700))))[None], num_quantizers=12)[
            0
        ]
        return codes[0].T.numpy().astype(np.int16), model.decode(codes)[0][0].T.numpy()


def test_encoder(reference, device):
    [codes] = codec.load_encoder("mimi", Placement(device, "fp32", 2)).encode([SPEECH])
    assert codes.shape == (140, 12)
    assert (codes != reference[0]).any(axis=1).sum() <= 1  # a near tie may fall either way


def test_decoder(reference, device):
    codes, expected = reference
    [audio] = codec.load_decoder("mimi", Placement(device, "fp32", 2)).decode([codes])
    np.testing.assert_allclose(audio, expected, rtol=0, atol=1e-4)


def test_a_folder_of_the_pinned_files_is_mimi(mimi_weights):
    assert codec.describe(str(mimi_weights)) == codec.describe("mimi")
