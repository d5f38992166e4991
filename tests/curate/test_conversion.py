"""`mine --render --convert`, with Praat as the converter and random weights for Ears."""

import shlex
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import parselmouth
import pytest

import packer
from packer import audio
from packer.core.errors import DataError, UsageError
from packer.core.hardware import Placement
from packer.corpus import Input, reader
from packer.curate.mining import conversion, rendering
from packer.curate.mining.chains import Chain
from packer.curate.mining.command import Options, mine
from packer.curate.mining.converter import Converter
from packer.curate.mining.rules import Rule
from packer.curate.mining.splitting import Splitting
from packer.curate.mining.survival import outcome
from packer.models.ears.outputs import SCORE_NAMES, Rating
from packer.models.ears.rater import Rater
from packer.pipeline.settings import load_settings
from packer.scores.ranks import fit
from tests.curate.planted import read_jsonl, write_jsonl
from tests.pipeline.runners import InProcess
from tests.support import EXAMPLES

SHIFTER = Path(__file__).with_name("shift_voice.py")
SHIFT = shlex.join([sys.executable, str(SHIFTER), "{source}", "{target}", "{out}"])
ANGER = SCORE_NAMES.index("Anger")


@pytest.fixture
def rows():
    """A low voice, and then a high one."""
    given = {row["id"]: row for row in read_jsonl(EXAMPLES / "clips.jsonl")}
    labels = {"language": "en", "voice": "ana", "split": "train", "scenario": "one"}
    return [
        given[name] | labels | {"audio": str(EXAMPLES / given[name]["audio"]), "Anger": anger}
        for anger, name in enumerate(("en-station-1", "de-station-1"))
    ]


@pytest.fixture
def convert(rows, tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "open_runner", lambda *_: InProcess())
    for module in (rendering, reader):
        monkeypatch.setattr(module, "process_map", lambda: nullcontext(map))

    def run(command, **settings):
        write_jsonl(tmp_path / "clips.jsonl", rows)
        how = conversion.Conversion.of(command, load_settings(cache=tmp_path / "cache", **settings))
        rule = Rule(axis="Anger", max_step=0.5, lengths=(2,))
        options = Options(render=Splitting(), conversion=how)
        return mine(Input(tmp_path / "clips.jsonl"), tmp_path / "out", rule, options)

    return run


def pitch_hz(samples, rate):
    track = parselmouth.Sound(samples[:, 0].astype(float), rate).to_pitch().selected_array["frequency"]
    return np.median(track[track > 0])


def test_a_chain_is_converted_once_scored_again_and_built(convert, rows, narrow_ears, build, tmp_path):
    command = f"{SHIFT} {tmp_path / 'run.log'}"
    convert(command, ears=narrow_ears)
    [row], [report] = (read_jsonl(tmp_path / "out" / name) for name in ("clips.jsonl", "converted.jsonl"))
    joined = audio.decode(tmp_path / "out" / row["audio"])
    low, high = (audio.decode(Path(given["audio"])) for given in rows)
    assert pitch_hz(*high) > 1.3 * pitch_hz(*low)
    second = joined.samples[round(row["starts_s"][1] * joined.rate) :]
    assert pitch_hz(second, joined.rate) == pytest.approx(pitch_hz(*low), rel=0.05)
    assert [word["text"] for word in row["words"]] == [word["text"] for one in rows for word in one["words"]]

    speech = [audio.convert(sound, 16_000) for sound in (low, high)]
    rater = Rater(str(narrow_ears), Placement("cpu", "fp32", 1))
    first, last = rater.rate([(samples, range(len(samples))) for samples in speech])
    raw, through = report["raw_anchor"], report["converted_anchor"]
    move = last.values[ANGER] - first.values[ANGER]
    assert raw["raw"][0] == pytest.approx(first.values[ANGER], abs=1e-3)
    assert raw["raw"][0] != through["raw"][0] and raw["raw"][1] == through["raw"][1] != last.values[ANGER]
    assert raw["survived_raw"] * move == pytest.approx(np.diff(raw["raw"])[0], abs=2e-3)
    assert raw["cos_before"] == pytest.approx(np.dot(first.identity, last.identity), abs=1e-3)
    assert len({one[name] for one in (raw, through) for name in ("cos_before", "cos_after")}) == 4
    # The first clip keeps its given score. The second's was that of other audio.
    angers = [sentence["scores"]["Anger"] for sentence in row["sentences"] if "scores" in sentence]
    assert len(angers) == 2 and 1 not in angers

    convert(command, ears=narrow_ears)
    assert len((tmp_path / "run.log").read_text().splitlines()) == 2  # the second clip, and the anchor
    assert read_jsonl(tmp_path / "out/converted.jsonl") == [report]
    [example] = packer.open_release(build(tmp_path / "out/clips.jsonl").path)
    assert example.transcript == row["transcript"]


def test_words_lose_their_times_if_the_length_changes(convert, rows, tmp_path):
    convert(f"{SHIFT} {tmp_path / 'run.log'} 1.25")
    [row], [report] = (read_jsonl(tmp_path / "out" / name) for name in ("clips.jsonl", "converted.jsonl"))
    assert "words" not in row and row["transcript"].endswith(
        "late. Please wait outside. Der Zug kommt zehn Minuten später. Bitte warten Sie hier."
    )
    assert (report["retimed"], report["raw_anchor"]) == (["de-station-1"], None)
    end_s = row["sentences"][-1]["end"] - row["starts_s"][1]
    assert end_s == pytest.approx(1.25 * rows[1]["sentences"][-1]["end"], abs=0.02)


def test_a_failure_costs_only_its_chain_and_is_tried_again(convert, rows, tmp_path):
    rows += [row | {"id": f"again-{n}", "voice": "bo", "end": 4.3 - n} for n, row in enumerate(rows)]
    for row in rows:
        del row["words"], row["sentences"]
    rows[2]["end"] = 3
    script = tmp_path / "flaky $(name).sh"
    script.write_text(
        'echo >>"$0.log"; [ "$(wc -l <"$0.log")" = 2 ] && echo no memory && exit 3; cp "$1" "$3"'
    )
    command = f"sh {shlex.quote(str(script))} {{source}} {{target}} {{out}}"
    assert list(convert(command).not_rendered.values()) == ["the converter ended with status 3: no memory"]
    assert convert(command).rendered == 2
    assert Path(f"{script}.log").read_text().count("\n") == 3
    script.write_text(script.read_text() + " # edited")
    convert(command)
    assert Path(f"{script}.log").read_text().count("\n") == 5


@pytest.mark.parametrize(
    ("program", "message"), [("false", "status 1"), ("true", "wrote nothing"), ("touch", "cannot be used")]
)
def test_a_converter_that_never_works_stops_the_command(convert, tmp_path, program, message):
    with pytest.raises(DataError, match=message):
        convert(f"{program} {{source}} {{target}} {{out}}")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("", "needs a program"),
        ("cp {source} {out}", "{target}"),
        ("cp '{source} {target} {out}", "cannot be divided"),
        ("cat {source} {target} > {out}", "without a shell"),
        ("no-such-program {source} {target} {out}", "no such program"),
    ],
)
def test_a_wrong_command_is_refused(command, message):
    with pytest.raises(UsageError, match=message):
        Converter.of(command)


def test_survival_is_the_share_of_the_move_on_the_inputs_scale():
    def rating(anger, identity):
        return Rating([anger] * len(SCORE_NAMES), identity, [])

    def chain(raw):
        return Chain("c", ["a", "b"], "B1", "Anger", "up", "source", 0.4, [], raw, None, None)

    scales = {"Anger": fit(np.arange(10.0))}
    before, after = [rating(2, [1, 0]), rating(6, [0.6, 0.8])], [rating(2, [1, 0]), rating(3, [0.8, 0.6])]
    left = outcome(chain([2, 6]), before, after, scales)
    assert (left.survived, left.survived_raw, left.cos_before, left.cos_after) == (0.25, 0.25, 0.6, 0.8)
    foreign = outcome(chain([0, 9]), before, after, scales)  # another model's scores share no scale with Ears
    assert (foreign.survived, foreign.survived_raw) == (None, 0.25)
