"""What an audit found. The names of the checks are stable; docs/verifying.md says what each means."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import msgspec
from msgspec import Struct

ERRORS = (
    *("file-missing", "file-unsafe", "file-size", "file-hash", "file-stray", "schema"),
    *("manifest", "manifest-totals", "lock", "card", "rejected", "index-rows", "index-values"),
    *("shard-tar", "shard-members", "shard-count", "sidecar-members", "sidecar-gzip", "sidecar-times"),
    *("record", "duplicate-id", "codes-format", "codes-shape", "codes-range", "frames"),
    *("instruction-grammar", "instruction-text", "instruction-sum", "instruction-words"),
    *("instruction-events", "instruction-timing", "instruction-cues"),
    *("leak-scenario", "leak-audio", "leak-copy"),
    *("leak-reference", "reference", "split-seed", "split-holdout"),
    *("source-missing", "source-extra", "source-audio", "source-span", "source-length"),
    *("source-metadata", "source-pauses"),
    *("canary-audio", "canary-similarity", "canary-words", "packing"),
)
WARNINGS = (
    *("similar-transcript", "same-codes", "asr-empty", "word-rate", "stuck-codes"),
    *("voice-absent", "language-absent", "split-empty", "pilot", "custom-codec", "canary-unjudged"),
)
LISTED_PER_CHECK = 10_000  # the rest are only counted, so that a ruined release is audited in bounded memory
_MESSAGE_CHARS = 500

Number = int | float


class Finding(Struct, frozen=True):
    check: str
    severity: Literal["error", "warning"]
    clip: str | None  # its id, where the finding is about one clip
    message: str
    numbers: dict[str, Number]


class CanaryClip(Struct, frozen=True):
    """What was measured on one decoded clip; None where there was nothing to compare it with."""

    clip: str
    word_error_rate: float | None
    similarity: float | None


class Report(Struct, frozen=True, kw_only=True):
    release: str
    ok: bool  # no errors, and under `strict` no warnings either
    strict: bool
    clips: int  # read from the shards
    stages: list[str]  # that ran: "release", "sources", "canary", "packing"
    counts: dict[str, int]  # of findings by check, listed or not
    findings: list[Finding]  # errors first
    canary: list[CanaryClip]

    def __bool__(self) -> bool:
        """So that `assert packer.verify(...)` can fail."""
        return self.ok

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def warnings(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "warning"]

    def to_json(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode()


class Findings:
    """Collects findings, in a worker or for the whole audit."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._listed: dict[str, list[Finding]] = {check: [] for check in (*ERRORS, *WARNINGS)}

    def add(self, check: str, message: str, clip: str | None = None, **numbers: Number) -> None:
        self.counts[check] += 1
        if len(listed := self._listed[check]) < LISTED_PER_CHECK:
            severity: Literal["error", "warning"] = "warning" if check in WARNINGS else "error"
            listed.append(Finding(check, severity, clip, encodable(message[:_MESSAGE_CHARS]), numbers))

    @contextmanager
    def catching(self) -> Iterator[None]:
        """A Fault ends the block and becomes a finding."""
        try:
            yield
        except Fault as fault:
            fault.report(self)

    def merge(self, other: "Findings") -> None:
        self.counts += other.counts
        for check in other.counts:
            self._listed[check] += other._listed[check][: LISTED_PER_CHECK - len(self._listed[check])]

    @property
    def has_errors(self) -> bool:
        return any(check in ERRORS for check in self.counts)

    def listed(self) -> list[Finding]:
        return [finding for listed in self._listed.values() for finding in listed]


class Fault(Exception):
    """Damage that ends the reading of one file or member."""

    def __init__(self, check: str, message: str, **numbers: Number) -> None:
        super().__init__(message)
        self.check, self.numbers = check, numbers

    def report(self, findings: Findings, clip: str | None = None) -> None:
        findings.add(self.check, str(self), clip, **self.numbers)


def encodable(text: str) -> str:
    """A file's name need not be UTF-8, but a report must be."""
    return text.encode(errors="backslashreplace").decode()


def shown(value: object) -> str:
    """A value from the release, short enough for a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:79]}…"
