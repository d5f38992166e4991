"""Our MOSS against what upstream's code computes on the tiny checkpoint."""

import hashlib
import json
import math
from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch

from packer.core.hardware import Placement
from packer.models import codec
from packer.models.codec import engine
from packer.models.codec.checkpoint import locate
from packer.models.codec.config import MossConfig
from packer.models.codec.ops.plain import Ops
from packer.models.codec.transformer import Transformer
from scripts.random_checkpoint import architecture, tensor_shapes
from tests.models.codec.support import CLIPS, EXPECTED, FP32, TINY, assert_codes_match, relative_error


class SmallTiles(Ops):
    """Cuts every clip of more than a few frames into chunks shorter than any window, at every stage."""

    block = 7

    def tile_rows(self, width):
        return 24


def network(half, way, device):
    if way == "chunked":
        return engine.build(locate(TINY, half), SmallTiles(torch.device(device), torch.float32), threads=2)
    return engine.load(locate(TINY, half), Placement(device, "fp32", 2))


def apply(function, clips, way):
    return [function([clip])[0] for clip in clips] if way == "alone" else function(clips)


@pytest.mark.parametrize("way", ["alone", "packed", "chunked"])
def test_encoder(way, device):
    encoder, clips = engine.StreamEncoder(network("encoder", way, device)), list(CLIPS.values())
    found = zip(apply(encoder.latents, clips, way), apply(encoder.encode, clips, way), strict=True)
    for (latents, codes), expected in zip(found, EXPECTED.values(), strict=True):
        np.testing.assert_allclose(latents, expected["latents"], rtol=0, atol=3e-4)
        assert_codes_match(codes, expected)


@pytest.mark.parametrize("way", ["alone", "packed", "chunked"])
def test_decoder(way, device):
    decoder = engine.StreamDecoder(network("decoder", way, device))
    codes = [expected["codes"] for expected in EXPECTED.values()]
    audio = dict(zip(EXPECTED, apply(decoder.decode, codes, way), strict=True))
    assert [samples.shape for samples in audio.values()] == [(3840 * len(clip), 2) for clip in codes]
    for name, tensor, every in [
        ("stereo_3841", "audio", 1),
        ("stereo_3s", "audio_every_7", 7),
        ("mono_25s", "audio_every_97", 97),
    ]:
        np.testing.assert_allclose(audio[name][::every].T, EXPECTED[name][tensor], rtol=0, atol=1e-4)


@pytest.mark.parametrize(("half", "numbers"), [("encoder", range(1, 12, 2)), ("decoder", range(0, 11, 2))])
def test_every_stage(half, numbers):
    expected = EXPECTED["stereo_3841"]
    if half == "encoder":
        codec_half, clip = codec.load_encoder(TINY, FP32), CLIPS["stereo_3841"]
    else:
        codec_half, clip = codec.load_decoder(TINY, FP32), expected["codes"]
    steps = codec_half.network.steps
    ends = [index + 1 for index, step in enumerate(steps) if isinstance(step, Transformer)]
    for number, end in zip(numbers, ends, strict=True):
        wanted = expected[f"{half}.{number}"]
        partial = replace(codec_half.network, steps=steps[:end])
        [found] = partial.run(
            codec_half.read([clip]), [2], (len(wanted) // 2, wanted.shape[1]), torch.float32
        )
        np.testing.assert_allclose(found, wanted, rtol=0, atol=3e-4)


def test_bf16_is_as_close_as_upstreams(device):
    upstream_error = 0.013  # its CPU BF16 against its FP32, on these clips
    latents = codec.load_encoder(TINY, Placement(device, "bf16", 2)).latents(list(CLIPS.values()))
    exact = np.concatenate([expected["latents"] for expected in EXPECTED.values()])
    assert 1e-3 < relative_error(np.concatenate(latents), exact) < 1.1 * upstream_error


def test_the_full_size_architecture_has_the_published_tensors():
    shapes = tensor_shapes(architecture())
    lines = [f"{name}|F32|{'x'.join(map(str, shapes[name]))}" for name in sorted(shapes)]
    fingerprint = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    assert fingerprint == "c9548ffba0bcc696522eb2fe1a433010bebac20f832d7ca81926ba2a371c121d"
    assert sum(map(math.prod, shapes.values())) == 2_123_701_248


@pytest.mark.parametrize("half", ["encoder", "decoder"])
def test_the_loader_reads_the_published_tensors_of_its_half(half):
    shapes, read = tensor_shapes(architecture()), {}

    def weights(name, *shape):
        read[name] = shape
        return torch.empty(shape, device="meta")

    weights.expect_layers = lambda prefix, count: None
    config, ops = msgspec.convert(architecture(), MossConfig), Ops(torch.device("meta"), torch.bfloat16)
    steps = getattr(engine.moss, half)(config, weights, ops, lambda jobs: (job() for job in jobs))
    assert read.items() <= shapes.items()
    assert {name for name in read if "quantizer" not in name} == {name for name in shapes if half in name}
    windows = [step.attention.window for step in steps if isinstance(step, Transformer)]
    assert windows == [400, 400, 400, 400, 250, 125][:: 1 if half == "encoder" else -1]


def test_the_full_size_architecture_is_the_published_config(external_data):
    published = json.loads((external_data / "parity/config.v2.json").read_text())
    assert msgspec.convert(published, MossConfig) == msgspec.convert(architecture(), MossConfig)
