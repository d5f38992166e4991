"""Delivery as measured from the signal: pitch and level, the numbers drawn from them, and words for those."""

from packer.prosody.measures import measure
from packer.prosody.tracking import LIBRARIES, PROSODY_VERSION, Track, track, track_key
from packer.prosody.wording import caption, cues

__all__ = ["LIBRARIES", "PROSODY_VERSION", "Track", "caption", "cues", "measure", "track", "track_key"]
