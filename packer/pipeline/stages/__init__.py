"""The stages of a build. To add one, write a subclass of `Stage` in a file of its own, and list it here."""

from packer.pipeline.settings import Settings
from packer.pipeline.stages.activity import FindingVoices, MeasuringPauses
from packer.pipeline.stages.codes import Encoding
from packer.pipeline.stages.ears import RatingClips, RatingSentences
from packer.pipeline.stages.fingerprint import Fingerprinting
from packer.pipeline.stages.pitch import PitchTracking
from packer.pipeline.stages.quality import MeasuringQuality, ScoringDnsmos
from packer.pipeline.stages.stage import Stage
from packer.pipeline.stages.words import CheckingWords, ForcingWords, Recognising

__all__ = ["STAGES", "Stage", "stages_of"]

# A stage comes after those that it needs.
STAGES: tuple[type[Stage], ...] = (
    Encoding,
    FindingVoices,
    MeasuringPauses,
    Recognising,
    CheckingWords,
    ForcingWords,
    PitchTracking,
    Fingerprinting,
    RatingClips,
    RatingSentences,
    MeasuringQuality,
    ScoringDnsmos,
)


def stages_of(settings: Settings) -> list[Stage]:
    return [stage for kind in STAGES if (stage := kind.of(settings)) is not None]
