"""`--recogniser`, from a manifest to a release. Whisper base stands in for the large model."""

import pytest

from packer import audio, open_release
from packer.core.errors import UsageError
from packer.core.records import Recognition, Word
from packer.models.activity import find_activity
from packer.models.asr.choice import Choice
from packer.models.asr.listener import Listener
from packer.pipeline.build import ClipsRejected
from tests.corpora import write_jsonl
from tests.pipeline.runners import NoModels
from tests.support import EXAMPLES

TEXT = "In being  comparatively MODERN!"


def test_a_transcript_is_forced_and_a_wrong_label_is_left_out(
    build, external_data, whisper_weights, aligner_weights, tmp_path
):
    speech = external_data / "data/speech/en"
    rows = [
        {"id": "given", "audio": str(speech / "lj_001-0002.wav"), "language": "en", "transcript": TEXT},
        {"id": "mislabelled", "audio": str(speech / "lj_001-0008.wav"), "language": "Mandarin"},
    ]
    manifest = write_jsonl(tmp_path / "clips.jsonl", [row | {"split": "train"} for row in rows])
    release = open_release(build(manifest, recogniser=whisper_weights, skip_bad=True).path)
    [rejection] = release.rejections
    assert rejection.reason == "its language is given as Chinese, but it sounds like English"
    words = release.sidecar("given").words
    assert [word.text for word in words] == TEXT.split()
    assert [word.start for word in words] == pytest.approx([0, 0.14, 0.41, 1.27], abs=0.05)
    assert list(release.lock.models) == ["whisper-small"]


def test_parakeet_alone_refuses_other_languages_and_a_folder_must_be_a_model(build, tmp_path):
    (tmp_path / "a.wav").write_bytes(b"unread")
    manifest = write_jsonl(tmp_path / "clips.jsonl", [{"audio": "a.wav", "language": "ja"}])
    with pytest.raises(ClipsRejected, match="Parakeet does not know Japanese; use --recogniser auto"):
        build(manifest, runner=NoModels, recogniser="Parakeet")
    with pytest.raises(UsageError, match="is a folder without config"):
        Choice(str(tmp_path)).identity()


class Recorded(Listener):
    """Its models only say that they were asked. The detector hears Korean, and Whisper Japanese."""

    def __init__(self, name):
        super().__init__(None, Choice(name))
        self.asked = []
        self._parakeet = self._whisper = self._detector = self.aligner = self

    def recognise(self, clips, advance, activities=None):
        self.asked += ["parakeet" if activities else clip.language for clip in clips]
        if activities:
            words = tuple(Word(text, 0, 1) for text in ["das", "ist", "nicht", "meine", "Küche"])
            return [Recognition(words, (self.confidence,) * 5)] * len(clips)
        return [Recognition((), audio_languages={"ja": 1.0})] * len(clips)

    def detect(self, samples):
        self.asked.append("detector")
        return [{"ko": 0.95, "ja": 0.05}] * len(samples)

    def retime(self, speeches, texts):
        self.asked.append("aligner")
        return texts


@pytest.mark.parametrize(
    ("name", "stated", "confidence", "asked"),
    [
        ("auto", "de", 1.0, ["parakeet"]),
        ("auto", None, 1.0, ["parakeet"]),
        ("auto", "ja", 1.0, ["ja"]),
        ("auto", None, 0.3, ["parakeet", "detector", "ko", "ja"]),
        ("parakeet", None, 0.3, ["parakeet", "detector"]),
        ("whisper", "de", 1.0, ["de"]),
        ("parakeet+whisper", "de", 1.0, ["parakeet", "aligner"]),
    ],
)
def test_only_the_models_that_a_clip_needs_are_asked(name, stated, confidence, asked):
    listener, clip = Recorded(name), audio.convert(audio.decode(EXAMPLES / "audio/de-kitchen-1.mp3"), 16_000)
    listener.confidence = confidence
    listener.listen([clip], [find_activity(clip)], [stated])
    assert listener.asked == asked
