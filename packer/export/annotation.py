"""A clip's sidecar under the names of LAION's `ID.annotation.json.gz`."""

import hashlib
import json
from typing import NamedTuple

from packer.core.records import Sentence
from packer.core.text import joined_text, sentence_ends
from packer.instruction import render_script, timeline
from packer.release import Example
from packer.release import format as fmt
from packer.training.prompts import caption_of

# LAION's digest is taken over the standard library's JSON. Faster encoders print floats differently.
_canonical = json.JSONEncoder(ensure_ascii=False, sort_keys=True, check_circular=False).encode


class Annotation(NamedTuple):
    json: bytes
    sha256: str  # of the JSON without this field
    prints_the_script: bool  # its words, cues and events give the clip's script again


def annotation_of(example: Example, sidecar: fmt.Sidecar, lock: fmt.Lock) -> Annotation:
    sentences = [Sentence(sentence.start, sentence.end, sentence.cue) for sentence in sidecar.sentences]
    # A sidecar does not say whether it is an author's timeline, whose lines also end at "Mr.".
    for ends in (None, sentence_ends(sidecar.words, example.language)):
        lines = timeline(sidecar.words, sentences, sidecar.events, example.duration_s, ends)
        if prints_the_script := render_script(lines) == example.text:
            break
    fields = {
        "schema_version": lock.instruction_format,
        "audio": {
            "sha256": example.audio_sha256,
            "duration_s": example.duration_s,
            "sample_id": example.id,
            "language": example.language,
            **span_of(example),
        },
        "general": caption_of(example.instruction),
        "script": example.text,
        "prompt": example.instruction,
        "segments": [
            _span(line.start, line.end) | {"text": joined_text(line.words), "cue": line.cue}
            for line in lines
            if line.kind == "speech"
        ],
        "burst_events": [_span(event.start, event.end) | {"caption": event.text} for event in sidecar.events],
        "words": [
            {"w": word.text, "start": word.start, "end": word.end, "end_span": word.raw_end or word.end}
            for word in sidecar.words
        ],
        "asr_transcript": example.transcript,
        "timing": {"timeline": [_span(line.start, line.end) | {"kind": line.kind} for line in lines]},
        "models": {name: {"repo": m.repository, "revision": m.revision} for name, m in lock.models.items()},
        "settings": {"packer": lock.packer, "score_statistics": lock.settings.score_statistics},
        "raw_model_outputs": {
            "source": sidecar.source,
            "annotations": sidecar.annotations,
            "measurements": sidecar.measurements,
        },
    }
    unsealed = _canonical(fields).encode()
    digest = hashlib.sha256(unsealed).hexdigest()
    sealed = f'{{"annotation_sha256": "{digest}", '.encode() + unsealed[1:]
    return Annotation(sealed, digest, prints_the_script)


def span_of(example: Example) -> dict[str, float | None]:
    """Nothing for a whole recording, as in LAION's own files."""
    return {} if example.start is None else {"start_s": example.start, "end_s": example.end}


def _span(start: float, end: float) -> dict[str, object]:
    return {"start_s": start, "end_s": end, "duration_s": end - start}
