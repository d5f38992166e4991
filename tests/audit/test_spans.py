"""Spans of one recording, against their source."""

import numpy as np
import soundfile

from packer.audio import recordings
from packer.audit import verify
from packer.corpus import Input
from packer.release import open_release
from packer.release.format import clip_key
from packer.report import sample
from packer.report.site import write_report
from tests.audit.forge import Forge, errors_of
from tests.corpora import write_jsonl

RATE = 16_000


def test_the_audit_and_the_report_use_each_span_and_decode_the_recording_once(build, tmp_path, monkeypatch):
    whole = np.random.default_rng(0).integers(-9000, 9000, 3 * RATE, dtype=np.int16)
    soundfile.write(tmp_path / "long.wav", whole, RATE)
    spans = {"a": (0.0, 1.0), "b": (1.0, 1.75), "c": (2.0, None)}
    rows = [
        {"id": name, "audio": "long.wav", "start": start, "end": end, "language": "en", "words": []}
        for name, (start, end) in spans.items()
    ]
    source = write_jsonl(tmp_path / "m.jsonl", rows)
    release = build(source, tmp_path / "release", ratios="1,0,0", measure=False)

    decodings, stream = [], recordings.stream
    monkeypatch.setattr(recordings, "stream", lambda *given: decodings.append(1) or stream(*given))
    assert (errors_of(verify(release, sources=source, workers=1)), len(decodings)) == (set(), 1)

    monkeypatch.setattr(sample, "_decoder", lambda *_: None)
    listening = sample.Listening(sources=Input(source))
    write_report(open_release(release), tmp_path / "report", listening, audit=False)
    assert len(decodings) == 2
    for name, (start, end) in spans.items():
        heard, _ = soundfile.read(
            tmp_path / f"report/report-files/audio/{clip_key(name)}-original.flac", dtype="int16"
        )
        np.testing.assert_array_equal(heard, whole[int(start * RATE) : end and int(end * RATE)])

    forge = Forge(release)
    forge["b"].record.update(start=1.25, end=2.0)
    forge.seal()
    assert errors_of(verify(release, sources=source, workers=1)) == {"source-span"}
