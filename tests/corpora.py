"""Small made-up corpora, and ways to compare releases."""

import hashlib
import io
import json
import tarfile

import numpy as np
import soundfile

WORDS = [{"text": "Guten", "start": 0.05, "end": 0.2}, {"text": "Tag.", "start": 0.2, "end": 0.4}]


def wav_bytes(seed, seconds=0.5, rate=16000, channels=1):
    file = io.BytesIO()
    samples = np.random.default_rng(seed).uniform(-0.3, 0.3, (round(seconds * rate), channels))
    soundfile.write(file, samples, rate, format="WAV")
    return file.getvalue()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def make_rows(folder, count, seconds=0.5):
    """Writes the recordings, and returns rows that need no recogniser."""
    (folder / "audio").mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(count):
        (folder / f"audio/{number}.wav").write_bytes(wav_bytes(number, seconds + number % 7 / 20))
        rows.append(
            {
                "id": f"clip-{number}",
                "audio": f"audio/{number}.wav",
                "language": "de",
                "voice": f"voice-{number % 3}",
                "scenario": f"scene-{number // 2}",
                "caption": f"Made-up take {number}.",
                "words": WORDS,
                "sentences": [{"start": 0.05, "end": 0.4, "cue": "calm"}],
            }
        )
    return rows


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            content = content if isinstance(content, bytes) else json.dumps(content).encode()
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return path


def laion_record(clip_id, audio, challenge=245, seconds=0.5):
    """Made up, in the layout of LAION's dataset."""
    return {
        "id": clip_id,
        "language": "de",
        "audio": {"format": "mp3", "duration_s": seconds, "sha256": sha256(audio)},
        "performance": {"source_subset": "existing_challenge_inspired"},
        "generation_metadata": {
            "voice": "Despina",
            "challenge_id": challenge,
            "script": {"spoken_text": "Guten Tag"},
        },
        "procedural": {
            "dur": seconds,
            "transcript": "Guten Tag.",
            "words": [
                {"w": w["text"], "start": w["start"], "end": w["end"], "end_span": 0.48} for w in WORDS
            ],
            "sentences": [
                {
                    "start": 0.05,
                    "end": 0.4,
                    "caption": "an older wording",
                    "humaneness_ears_medium": {"scores_raw": {"vn_TEMP_reg": 5.0, "tiny": 1e-12}},
                }
            ],
        },
        "moss": {
            "audio_duration_s": seconds,
            "voice_caption": {"prediction": " A made-up voice. "},
            "burst_captions": [{"start_s": 0.3, "end_s": 0.45, "caption": {"prediction": "A breath."}}],
        },
    }


def fingerprint(release):
    """The hash of every file that must be the same in two builds."""
    files = (path for path in sorted(release.rglob("*")) if path.is_file() and path.name != "run.json")
    return {path.relative_to(release).as_posix(): sha256(path.read_bytes()) for path in files}
