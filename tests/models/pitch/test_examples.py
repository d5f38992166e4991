"""What examples/README.md says of the recordings, checked against their sound."""

import numpy as np

from packer import audio
from packer.core.timebase import SPEECH_RATE
from packer.corpus import Input, open_corpus
from packer.models import pitch
from tests.support import EXAMPLES


def test_words_and_events_are_where_the_sound_is():
    with open_corpus(Input(EXAMPLES / "clips.jsonl")) as corpus:
        assert len(corpus) == 13 and not corpus.rejections
        assert sum(clip.audio.size for clip in corpus.clips()) < 1_000_000
        for clip in corpus.clips():
            notes = clip.notes()
            level_db = pitch.track(audio.convert(audio.decode(clip.audio.read()), SPEECH_RATE)).level_db
            annotated = np.zeros(len(level_db), bool)
            for item in notes.words + (notes.events or ()):
                start, end = round(item.start * 100), round(item.end * 100)
                assert level_db[start:end].max() > -35, (clip.id, item)
                annotated[max(start - 4, 0) : end + 4] = True
            assert level_db[~annotated].max() < -50, clip.id
