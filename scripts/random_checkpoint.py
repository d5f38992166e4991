"""Write a checkpoint with the architecture of MOSS Audio Tokenizer v2 and seeded random weights.

It costs the time and memory of the real one (8.5 GB on disk), and its codes mean nothing.

    python scripts/random_checkpoint.py FOLDER [--layers N] [--sharpness S]
"""

import argparse
import json
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

Config = dict[str, Any]
Shape = tuple[int, ...]

SHARD_BYTES = 4 * 10**9
# The encoder's stages: patch before it, width, outputs, layers, seconds of context. The decoder mirrors them.
STAGES = [
    (240, 768, 384, 12, 1.0),
    (2, 768, 384, 12, 2.0),
    (2, 768, 384, 12, 4.0),
    (2, 768, 384, 12, 8.0),
    (2, 768, 640, 12, 10.0),
    (2, 1280, 768, 32, 10.0),
]


def architecture(max_layers: int | None = None) -> Config:
    """The contents of config.json, with at most `max_layers` in each stage."""
    encoder: list[Config] = []
    decoder: list[Config] = []
    features = 1
    for patch_size, width, outputs, layers, context_s in STAGES:
        patch = {"module_type": "PatchedPretransform", "patch_size": patch_size}
        stage = {
            "module_type": "Transformer",
            "d_model": width,
            "num_heads": width // 64,
            "num_layers": min(layers, max_layers or layers),
            "dim_feedforward": 4 * width,
            "context_duration": context_s,
        }
        inputs, features = features * patch_size, outputs
        encoder = [*encoder, patch, stage | {"input_dimension": inputs, "output_dimension": outputs}]
        decoder = [stage | {"input_dimension": outputs, "output_dimension": inputs}, patch, *decoder]
    return {
        "model_type": "moss-audio-tokenizer",
        "sampling_rate": 48_000,
        "downsample_rate": 3840,
        "number_channels": 2,
        "encoder_kwargs": encoder,
        "decoder_kwargs": decoder,
        "quantizer_kwargs": {
            "input_dim": features,
            "rvq_dim": 512,
            "output_dim": features,
            "num_quantizers": 32,
            "codebook_size": 1024,
            "codebook_dim": 8,
        },
    }


def tensor_shapes(config: Config) -> dict[str, Shape]:
    """Every tensor of a checkpoint: the encoder's, the quantizer's, then the decoder's."""
    return _stages("encoder", config) | _quantizer(config["quantizer_kwargs"]) | _stages("decoder", config)


def _stages(half: str, config: Config) -> dict[str, Shape]:
    shapes: dict[str, Shape] = {}
    for index, stage in enumerate(config[f"{half}_kwargs"]):
        if stage["module_type"] != "Transformer":
            continue
        width, hidden = stage["d_model"], stage["dim_feedforward"]
        vectors = ["norm1.weight", "norm1.bias", "norm2.weight", "norm2.bias"]
        layer = dict.fromkeys([*vectors, "layer_scale_1.scale", "layer_scale_2.scale"], (width,)) | {
            "self_attn.in_proj.weight": (3 * width, width),
            "self_attn.out_proj.weight": (width, width),
            "ffn.0.weight": (hidden, width),
            "ffn.2.weight": (width, hidden),
        }
        shapes[f"{half}.{index}.input_proj.weight"] = (width, stage["input_dimension"])
        for depth in range(stage["num_layers"]):
            shapes |= {f"{half}.{index}.transformer.layers.{depth}.{name}": layer[name] for name in layer}
        shapes[f"{half}.{index}.output_proj.weight"] = (stage["output_dimension"], width)
    return shapes


def _quantizer(config: Config) -> dict[str, Shape]:
    width, narrow = config["rvq_dim"], config["codebook_dim"]
    maps = {"input_proj": (width, config["input_dim"]), "output_proj": (config["output_dim"], width)}
    shapes: dict[str, Shape] = {}
    for index in range(config["num_quantizers"]):
        name = f"quantizers.{index}"
        maps |= {f"{name}.in_proj": (narrow, width), f"{name}.out_proj": (width, narrow)}
        shapes[f"quantizer.{name}.codebook.weight"] = (config["codebook_size"], narrow)
    for name, (outputs, inputs) in maps.items():
        shapes[f"quantizer.{name}.parametrizations.weight.original0"] = (outputs, 1, 1)
        shapes[f"quantizer.{name}.parametrizations.weight.original1"] = (outputs, inputs, 1)
        shapes[f"quantizer.{name}.bias"] = (outputs,)
    return shapes


def random_tensor(name: str, shape: Shape, sharpness: float) -> NDArray[np.float32]:
    """Seeded by its name, and scaled so that every layer has an effect and the codes follow the audio."""
    noise = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32)
    noise -= 0.5
    noise *= math.sqrt(12)  # to unit variance
    if name.endswith(".bias"):
        return 0.02 * noise
    if name.endswith(".scale"):
        return 0.1 + 0.02 * noise
    if len(shape) == 1 or name.endswith("original0"):
        return 1 + 0.1 * noise
    if name.endswith("self_attn.in_proj.weight"):
        noise[: shape[1]] *= sharpness  # the queries
    noise /= math.sqrt(shape[1])
    return noise


def write_checkpoint(folder: Path, config: Config, sharpness: float = 1) -> None:
    """`sharpness` is the standard deviation of the attention scores."""
    shapes = tensor_shapes(config)
    shards: list[list[str]] = []
    room = 0
    for name, shape in shapes.items():
        size = 4 * math.prod(shape)
        if size > room:
            shards.append([])
            room = SHARD_BYTES
        shards[-1].append(name)
        room -= size
    folder.mkdir(parents=True)
    weight_map: dict[str, str] = {}
    for number, names in enumerate(shards, start=1):
        file = f"model-{number:05}-of-{len(shards):05}.safetensors"
        save_file({name: random_tensor(name, shapes[name], sharpness) for name in names}, folder / file)
        weight_map |= dict.fromkeys(names, file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}, indent=2))
    (folder / "config.json").write_text(json.dumps(config, indent=2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="must not exist yet")
    parser.add_argument("--layers", type=int, help="at most this many in each stage")
    parser.add_argument("--sharpness", type=float, default=1, help="6 gives top attention scores of 10 to 30")
    arguments = parser.parse_args()
    if arguments.folder.exists():
        parser.error(f"{arguments.folder} exists already")
    write_checkpoint(arguments.folder, architecture(arguments.layers), arguments.sharpness)
