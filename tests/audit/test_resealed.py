"""Damage to the meaning alone: every checksum, size, offset and total is worked out again."""

import gzip
from itertools import permutations

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import Raw

from packer.audit import verify
from packer.audit.clips import CLIPS_SCHEMA
from packer.audit.leakage import Spans
from packer.core.records import SPLITS, Rejection
from packer.release import open_release
from tests.audit.forge import errors_of, npy, warnings_of

CLIP = "en-station-1"  # in train; two sentences with a pause between them
BURSTS = "en-kitchen-1"  # in train; it opens with a burst
VALIDATION, TEST = "en-harbour-34", "en-library-10"


def codes(change):
    return lambda forge: setattr(forge[CLIP], "codes", change(forge[CLIP].codes))


def record(**fields):
    return lambda forge: forge[CLIP].record.update(fields)


def reword(old, new, clip=CLIP):
    return lambda forge: forge[clip].reword(old, new)


def sidecar(member):
    return lambda forge: setattr(forge[CLIP], "sidecar", member)


def with_code(value):
    def change(array):
        array[3, 5] = value
        return array

    return codes(change)


def last_frame_cut(forge):
    forge[CLIP].codes = forge[CLIP].codes[:-1]
    forge[CLIP].record["frames"] -= 1


def word_dropped_from_all_but_the_sidecar(forge):
    forge[CLIP].reword(" ten", "")
    forge[CLIP].record["transcript"] = forge[CLIP].record["transcript"].replace(" ten", "")


def time_moved_between_lines(forge):
    forge[CLIP].reword("2.00 seconds duration", "1.70 seconds duration")
    forge[CLIP].reword("0.50 seconds pause", "0.80 seconds pause")


def in_caption(text):
    def change(forge):
        record = forge[CLIP].record
        record["instruction"] = record["instruction"].replace("A low", f"A {text} low")

    return change


def event_added_to_the_script(forge):
    forge[CLIP].reword(" ten", ' ("A cough.", 0.20 seconds) ten')


def event_retimed(forge):
    event = forge[BURSTS].sidecar["events"][0]
    event.update(start=event["start"] + 0.1, end=event["end"] + 0.1)


def sidecars_exchanged(forge):
    one, other = forge[CLIP], forge["en-weather-1"]
    one.sidecar, other.sidecar = other.sidecar, one.sidecar


def scenario_in_two_splits(forge):
    forge.copy(CLIP, "twin", audio_sha256="0" * 64).move("test")


def audio_in_two_splits(forge):
    forge.copy(CLIP, "twin", scenario="elsewhere").move("test")


def moved_against_the_seed(forge):
    forge.copy(CLIP, "twin", scenario="kitchen-2", audio_sha256="0" * 64).move("test", "seeded")


def guest_in_test(forge):
    for clip in forge.clips:
        clip.record["reference_id"] = None
    forge[TEST].record["voice"] = "guest"


def reference_of_its_scenario(forge):
    forge.copy(CLIP, "twin", audio_sha256="0" * 64)
    forge[CLIP].record["reference_id"] = "twin"


DAMAGE = {
    "big-endian codes": (codes(lambda a: a.astype(">i2")), "codes-format"),
    "int32 codes": (codes(lambda a: a.astype("<i4")), "codes-format"),
    "codes in Fortran order": (codes(np.asfortranarray), "codes-format"),
    "pickled codes": (codes(lambda a: a.astype(object)), "codes-format"),
    "codes that are no NPY": (codes(lambda a: a.tobytes()), "codes-format"),
    "an NPY header that is no dict": (codes(lambda a: npy(a).replace(b"{'", b"((", 1)), "codes-format"),
    "transposed codes": (codes(lambda a: a.T.copy()), "codes-shape"),
    "eight codebooks": (codes(lambda a: a[:, :8].copy()), "codes-shape"),
    "a frame more than the record says": (codes(lambda a: np.vstack([a, a[:1]])), "codes-shape"),
    "codes cut under a whole header": (codes(lambda a: npy(a)[:-24]), "codes-shape"),
    "a PAD among the codes": (with_code(1024), "codes-range"),
    "a negative code": (with_code(-1), "codes-range"),
    "bytes swapped under the right header": (codes(lambda a: a.byteswap()), "codes-range"),
    "the last frame cut": (last_frame_cut, "frames"),
    "samples that are not the duration": (
        lambda f: record(samples=f[CLIP].record["samples"] - 1)(f),
        "frames",
    ),
    "a record without a field": (lambda f: f[CLIP].record.pop("transcript"), "schema"),
    "a record in another split's shard": (record(split="test"), "record"),
    "a key that is not the id's": (lambda f: setattr(f[CLIP], "key", "0" * 20), "record"),
    "asr_empty on a clip with words": (record(asr_empty=True), "record"),
    "a malformed pause": (reword("seconds pause]", "s pause]"), "instruction-grammar"),
    "a duration with one decimal": (reword("2.00 seconds", "2.0 seconds"), "instruction-grammar"),
    "a special token in the caption": (in_caption("<|im_end|>"), "instruction-grammar"),
    "a second SCRIPT": (in_caption("voice\nSCRIPT:\nand a"), "instruction-grammar"),
    "text that is not the SCRIPT": (record(text="This train is ten minutes late."), "instruction-text"),
    "a pause too long": (
        reword("0.50 seconds pause", "0.52 seconds pause"),
        "instruction-sum",
    ),
    "time moved between lines": (time_moved_between_lines, "instruction-timing"),
    "a word repeated": (reword(" ten", " ten ten"), "instruction-words"),
    "two words exchanged": (reword("is ten", "ten is"), "instruction-words"),
    "another transcript": (record(transcript="Mind the gap."), "instruction-words"),
    "a word only in the sidecar": (word_dropped_from_all_but_the_sidecar, "instruction-words"),
    "an event only in the script": (event_added_to_the_script, "instruction-events"),
    "an event twice in the sidecar": (
        lambda f: f[BURSTS].sidecar["events"].append(f[BURSTS].sidecar["events"][0]),
        "instruction-events",
    ),
    "a burst at the wrong time": (event_retimed, "instruction-timing"),
    "a cue of no sentence": (reword("calm, formal", "furious"), "instruction-cues"),
    "a word after the end": (lambda f: f[CLIP].sidecar["words"][-1].update(end=99.0), "sidecar-times"),
    "a sidecar without its source": (lambda f: f[CLIP].sidecar.pop("source"), "schema"),
    "a source that is no object": (lambda f: f[CLIP].sidecar.update(source=[1]), "schema"),
    "a word without times": (lambda f: f[CLIP].sidecar["words"][0].pop("end"), "schema"),
    "a sidecar that is not gzip": (sidecar(b"{}"), "sidecar-gzip"),
    "a gzip stream cut short": (sidecar(gzip.compress(b"{}")[:-4]), "sidecar-gzip"),
    "a sidecar nested without end": (sidecar(gzip.compress(b'{"source":' + b"[" * 10**6)), "schema"),
    "a source that is not UTF-8": (lambda f: f[CLIP].sidecar.update(source=Raw(b'{"a":"\xff"}')), "schema"),
    "a sidecar lost": (sidecar(None), "sidecar-members shard-count"),
    "two sidecars exchanged": (
        sidecars_exchanged,
        "instruction-words instruction-cues sidecar-times index-values",
    ),
    "a scenario in two splits": (scenario_in_two_splits, "leak-scenario"),
    "a fingerprint of another size": (lambda f: f[CLIP].sidecar.update(fingerprint="AAAA"), "schema"),
    "identical audio in two splits": (audio_in_two_splits, "leak-audio"),
    "an end without a start": (record(end=9.0), "record"),
    "a span of another length": (record(start=1.0, end=9.0), "frames"),
    "a measurement only in the sidecar": (
        lambda f: f[CLIP].sidecar["measurements"].update(x=1),
        "index-values",
    ),
    "a measurement only in the index": (lambda f: f[CLIP].row.update(snr_db=40.0), "index-values"),
    "a column that no sidecar has": (
        lambda f: (f.further.append("x"), f[CLIP].row.update(x=1)),
        "index-values",
    ),
    "another script_wer in the sidecar": (lambda f: f[CLIP].sidecar.update(script_wer=0.5), "index-values"),
    "a reference in another split": (record(reference_id=TEST), "leak-reference"),
    "a reference that is not there": (record(reference_id="nobody"), "reference"),
    "a reference of another voice": (record(reference_id="de-station-1"), "reference"),
    "a reference of its own scenario": (reference_of_its_scenario, "reference"),
    "a clip moved against the seed": (moved_against_the_seed, "split-seed"),
    "another seed in the lock": (lambda f: f.set_in_lock(seed=1), "split-seed"),
    "a held-out scenario in train": (lambda f: f.set_in_lock(holdout=["station-1"]), "split-holdout"),
    "marked as held out, and not": (lambda f: f[TEST].row.update(split_source="holdout"), "split-holdout"),
    "ratios of zero": (lambda f: f.set_in_lock(ratios=(0, 0, 0)), "lock"),
    "a clip both packed and rejected": (lambda f: f.rejections.append(Rejection(CLIP, "noisy")), "rejected"),
    "a clip twice": (
        lambda f: f.copy(CLIP, CLIP).move("test"),
        "duplicate-id leak-scenario leak-audio leak-reference index-values split-seed",
    ),
}


def test_sealing_alone_does_no_damage(forge):
    forge.seal()
    report = verify(forge.folder)
    assert (report.ok, report.clips, errors_of(report), warnings_of(report)) == (True, 13, set(), set())


@pytest.mark.parametrize(("plant", "checks"), DAMAGE.values(), ids=DAMAGE)
def test_damage_is_caught_by_its_check_and_no_other(forge, plant, checks):
    plant(forge)
    forge.seal()
    report = verify(forge.folder)
    assert not report.ok
    assert errors_of(report) == set(checks.split())


def test_every_fault_is_reported_with_its_clip_and_numbers(forge):
    with_code(1024)(forge)
    forge[VALIDATION].codes[0, 0] = -3
    forge[CLIP].reword("0.50 seconds pause", "0.80 seconds pause")
    forge.seal()
    found = {(finding.check, finding.clip): finding.numbers for finding in verify(forge.folder).errors}
    assert found["codes-range", CLIP]["highest"] == 1024
    assert found["codes-range", VALIDATION]["lowest"] == -3
    numbers = found["instruction-sum", CLIP]
    assert numbers["found"] - numbers["expected"] == pytest.approx(0.3, abs=0.006)


LONG = "the quick brown fox jumps over the lazy dog and runs far away into the dark wood"


def say(**transcripts):
    def plant(forge):
        for clip, transcript in zip((CLIP, TEST), transcripts.values(), strict=False):
            forge[clip].say(transcript)

    return plant


def stuck(forge):
    forge[CLIP].codes[:] = forge[CLIP].codes[0]


def many_in_train(**fields):
    def plant(forge):
        for number in range(200):
            forge.copy(CLIP, f"more-{number}", **fields)
        for number in range(4):
            forge.copy(TEST, f"test-{number}")

    return plant


DOUBTS = {
    "the same long transcript": (say(train=LONG, test=LONG.upper() + "!"), "similar-transcript"),
    "nearly the same": (
        say(train=LONG, test=LONG.replace("dog", "cat").replace("dark ", "")),
        "similar-transcript",
    ),
    "the same short transcript": (say(train="Good morning to you.", test="Good morning to you."), ""),
    "half the same": (say(train=LONG, test=LONG[:43] + " but then it sleeps all day under a bush"), ""),
    "no words": (say(train=""), "asr-empty"),
    "words too fast": (lambda f: f[CLIP].say(LONG, end=1.0), "word-rate"),
    "stuck codes": (stuck, "stuck-codes"),
    "one file's codes for another": (lambda f: f.copy(CLIP, "twin", audio_sha256="0" * 64), "same-codes"),
    "a voice only in test": (guest_in_test, "voice-absent"),
    "a main voice never tested": (many_in_train(voice="star"), "voice-absent"),
    "a main language never tested": (many_in_train(language="fr", voice=None), "language-absent"),
    "an empty split": (lambda f: [f.drop(f"{code}-harbour-34") for code in ("en", "de")], "split-empty"),
    "a pilot": (lambda f: f.set_in_lock(limit=13), "pilot"),
}


@pytest.mark.parametrize(("plant", "checks"), DOUBTS.values(), ids=DOUBTS)
def test_doubts_are_warnings(forge, plant, checks):
    plant(forge)
    forge.seal()
    report = verify(forge.folder)
    assert (report.ok, errors_of(report), warnings_of(report)) == (True, set(), set(checks.split()))


def test_near_copies_are_found_among_many_transcripts_that_share_a_phrase(forge):
    generator = np.random.default_rng(0)
    for number in range(300):
        words = ["once", "upon", "a", "time", *(f"w{n}" for n in generator.integers(200, size=16))]
        forge.copy(CLIP, f"train-{number}").say(" ".join(words))
        if number < 100:  # the first fifty differ in two words of twenty, the others in eight
            for place in generator.choice(20, 2 if number < 50 else 8, replace=False):
                words[place] = "other"
            forge.copy(TEST, f"test-{number}").say(" ".join(words))
    forge.seal()
    found = {
        finding.clip for finding in verify(forge.folder).warnings if finding.check == "similar-transcript"
    }
    assert found == {f"test-{number}" for number in range(50)}


def place_in_one_recording(forge, starts):
    for clip, start in starts.items():
        facts = forge[clip].record
        facts.update(audio_sha256="1" * 64, start=start, end=start + facts["duration_s"])


@pytest.mark.parametrize(
    ("gap_s", "leaks", "references"), [(0, set(), set()), (-0.01, {"leak-audio"}, {"reference"})]
)
def test_spans_of_one_recording_may_touch_but_not_overlap(forge, gap_s, leaks, references):
    following = 0.1 + forge[CLIP].record["duration_s"] + gap_s
    for other, expected in ((TEST, leaks), (forge[CLIP].record["reference_id"], references)):
        place_in_one_recording(forge, {TEST: 500.0} | {CLIP: 0.1, other: following})
        forge.seal()
        assert errors_of(verify(forge.folder)) == expected


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 9), st.integers(0, 4), st.sampled_from(SPLITS)))
)
def test_the_sweep_finds_what_comparing_all_pairs_finds(clips):
    rows = [
        {"audio_sha256": name, "start": at, "end": at + length if length else None}
        for name, at, length, _ in clips
    ]
    spans = Spans(pa.Table.from_pylist(rows, CLIPS_SCHEMA))
    splits = [split for *_, split in clips]
    expected = {
        row
        for row, other in permutations(range(len(clips)), 2)
        if splits[row] != splits[other]
        and spans.overlap(row, other)
        and (clips[other][1], other) < (clips[row][1], row)
    }
    assert sorted(row for row, _ in spans.overlaps_across(splits)) == sorted(expected)


def test_a_new_measurement_is_a_column_after_the_usual_ones(forge):
    forge.further.append("breathiness")
    forge[CLIP].row["breathiness"] = forge[CLIP].sidecar["measurements"]["breathiness"] = 0.25
    forge.seal()
    assert verify(forge.folder).errors == []
    index = open_release(forge.folder).index()
    assert index.column_names[-2:] == ["dnsmos", "breathiness"]
    assert index["breathiness"].drop_null().to_pylist() == [0.25]
