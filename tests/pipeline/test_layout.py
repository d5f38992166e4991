from hypothesis import given
from hypothesis import strategies as st

from packer.pipeline.assembly import cut_by_frames


@given(st.lists(st.integers(1, 1000), min_size=1, max_size=60), st.integers(1, 70))
def test_shards_hold_every_clip_once_and_none_is_empty(frames, shards):
    parts = [frames[span] for span in cut_by_frames(frames, shards)]
    assert [clip for part in parts for clip in part] == frames
    assert len(parts) == min(shards, len(frames)) and all(parts)


def test_shards_are_even_in_frames_and_default_to_one_for_2000_clips():
    frames = [10] * 3000 + [30] * 2000
    assert [sum(frames[span]) for span in cut_by_frames(frames, None)] == [30_000] * 3
