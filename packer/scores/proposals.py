"""The bursts that Humaneness Ears proposes, under LAION's field names, and LAION's choice among them."""

from collections.abc import Iterable

from msgspec import Struct

_MIN_ONSET_PROBABILITY = 0.6
_MIN_EVENT_S = 0.08


class BurstClass(Struct, frozen=True):
    label: str
    softmax_probability: float


class Proposal(Struct, frozen=True):
    start_s: float
    end_s: float
    onset_probability: float
    top3_classes: tuple[BurstClass, ...] = ()

    @property
    def likeliest(self) -> BurstClass | None:
        return max(self.top3_classes, key=lambda option: option.softmax_probability, default=None)

    def overlaps(self, start: float, end: float) -> bool:
        """Whether it shares with this span over half of the shorter one's time."""
        shared_s = min(end, self.end_s) - max(start, self.start_s)
        return shared_s > min(end - start, self.end_s - self.start_s) / 2


def select_proposals(proposals: Iterable[Proposal]) -> list[Proposal]:
    """Those that are likely and long enough, in order. Of two that overlap, the likelier is kept."""
    kept: list[Proposal] = []
    for proposal in sorted(proposals, key=lambda proposal: -proposal.onset_probability):
        start, end = proposal.start_s, proposal.end_s
        if proposal.onset_probability < _MIN_ONSET_PROBABILITY or end - start < _MIN_EVENT_S - 1e-9:
            continue
        if not any(other.overlaps(start, end) for other in kept):
            kept.append(proposal)
    return sorted(kept, key=lambda proposal: proposal.start_s)
