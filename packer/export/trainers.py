"""What each trainer needs, as one table. docs/trainers.md says how each row was checked."""

from typing import Literal, NamedTuple

from packer.export.spelling import Spelling

Format = Literal["moss-jsonl", "humanness", "audiofolder", "parquet", "ljspeech"]


class Limit(NamedTuple):
    """The longest example that a trainer takes by default. Its length is a sum of these terms."""

    most: float
    per_audio_s: float
    per_text_token: float
    fixed: float
    effect: str  # completes "N clips are ..."


class Trainer(NamedTuple):
    title: str
    format: Format | Literal["qwen-jsonl"]
    next_step: str  # its fields are those of `summary.next_step`
    codec: str | None = None  # None for a trainer that takes audio
    codebooks: int | None = None
    sample_rate: int | None = None
    takes_any_rate: bool = False
    spelling: Spelling = Spelling()
    takes_language: bool = False  # whether its prompts name the language
    takes_ranks: bool = False  # whether each process reads only the files that are named for it
    speaker: Literal["name", "number"] | None = None  # what its `source` column holds
    only_one: Literal["voice", "language"] | None = None  # of which it can learn only one at a time
    limit: Limit | None = None
    notes: tuple[str, ...] = ()


_MOSS_PAUSES = Spelling(pause="[pause {:.1f}s]")
_ORPHEUS_BURSTS = Spelling(
    bursts={
        "<laugh>": "laugh|guffaw|cackl|giggl",
        "<chuckle>": "chuckl|snicker|snigger|chortl",
        "<sigh>": "sigh(?!t)",
        "<cough>": "cough",
        "<sniffle>": "sniff",
        "<groan>": "groan|moan",
        "<yawn>": "yawn",
        "<gasp>": "gasp",
    }
)
FIRST_FRAME_NOTE = (
    "The trainer of MOSS-TTS Local can leave a clip's first frame without a loss, or its first 8 or 9 "
    "frames if the tokenizer has no chat template. packer.Collator supervises every frame."
)
LOAD_DATASET = 'datasets.load_dataset({python_out}, split="{split}")'

TRAINERS = {
    "moss-local": Trainer(
        "MOSS-TTS Local v1.5",
        "moss-jsonl",
        "in a clone of OpenMOSS/MOSS-TTS, run\n"
        "  accelerate launch{processes} moss_tts_local_v1.5/finetuning/sft.py "
        "--model-path OpenMOSS-Team/MOSS-TTS-Local-Transformer-v1.5 --train-jsonl {jsonl}",
        codec="moss-v2",
        codebooks=12,
        notes=(FIRST_FRAME_NOTE,),
        spelling=_MOSS_PAUSES,
        takes_language=True,
        takes_ranks=True,
    ),
    "moss-delay": Trainer(
        "MOSS-TTS (Delay)",
        "moss-jsonl",
        "in a clone of OpenMOSS/MOSS-TTS, run\n"
        "  accelerate launch{processes} moss_tts_delay/finetuning/sft.py "
        "--model-path OpenMOSS-Team/MOSS-TTS-v1.5 --train-jsonl {jsonl}",
        codec="moss-v1",
        codebooks=32,
        spelling=_MOSS_PAUSES,
        takes_language=True,
        takes_ranks=True,
    ),
    "moss-nano": Trainer(
        "MOSS-TTS-Nano",
        "moss-jsonl",
        "in a clone of OpenMOSS/MOSS-TTS-Nano, with its models in models/, run\n"
        "  accelerate launch finetuning/sft.py --model-path ./models/MOSS-TTS-Nano "
        "--codec-path ./models/MOSS-Audio-Tokenizer-Nano --train-jsonl {jsonl}",
        codec="moss-nano",
        codebooks=16,
        limit=Limit(1024, 12.5, 1, 100, "likely to be cut short at its --max-length of 1,024: raise that"),
    ),
    "qwen3-tts": Trainer(
        "Qwen3-TTS",
        "qwen-jsonl",
        "with a clone of QwenLM/Qwen3-TTS in $QWEN, run\n"
        "  cd {out}\n"
        '  python "$QWEN/finetuning/prepare_data.py" --input_jsonl {split}.jsonl --output_jsonl codes.jsonl\n'
        '  python "$QWEN/finetuning/sft_12hz.py" --train_jsonl codes.jsonl --speaker_name {voice}',
        sample_rate=24_000,
        only_one="voice",
    ),
    "csm": Trainer(
        "Sesame CSM",
        "parquet",
        f"in Unsloth's CSM notebook or your own script, load the data with\n  {LOAD_DATASET}",
        sample_rate=24_000,
        speaker="number",
        limit=Limit(
            240_001,
            24_000,
            0,
            0,
            "over the 10 s to which Unsloth's notebook pads, and would break its batches: raise both of its "
            "`max_length` values",
        ),
    ),
    "orpheus": Trainer(
        "Orpheus",
        "parquet",
        f"in Unsloth's Orpheus notebook, load the data with\n  {LOAD_DATASET}",
        sample_rate=24_000,
        spelling=_ORPHEUS_BURSTS,
        speaker="name",
        limit=Limit(
            2048,
            7 * 24_000 / 2048,  # SNAC has 7 tokens for every 2,048 samples
            1,
            12,
            "likely to be cut short at the notebook's `max_seq_length` of 2,048: raise that",
        ),
    ),
    "piper": Trainer(
        "Piper",
        "ljspeech",
        "with the training code of OHF-Voice/piper1-gpl installed, run\n"
        "  python -m piper.train fit --data.voice_name {voice} --data.csv_path {out}/{split}/metadata.csv "
        "--data.audio_dir {out}/{split}/wavs --model.sample_rate {sample_rate} --model.num_speakers {voices} "
        "--data.espeak_voice {espeak_voice} --data.cache_dir piper-cache --data.config_path piper.json "
        "--data.batch_size 32",
        sample_rate=22_050,
        takes_any_rate=True,
        only_one="language",
    ),
}
