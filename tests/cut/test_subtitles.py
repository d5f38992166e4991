import pytest

from packer.core.errors import ClipError
from packer.cut.subtitles import find_subtitles, read_subtitles

SRT = """1
00:00:01,000 --> 00:00:02,000
{\\an8}<i>Schöne Grüße</i> aus
1455

2
00:00:03,000 --> 00:00:04,000
- ANNA: No.
- No. [door slams]

3
00:00:05,000 --> 00:00:06,000
(laughs) ♪
"""
VTT = """WEBVTT

NOTE not spoken

intro
00:01.000 --> 00:02.000 align:start
<v Anna>Schöne Grüße aus 1455

NOTE nor this

second
00:03.000 --> 00:04.000
No.
No.
"""
SCROLLING = """WEBVTT

00:01.000 --> 00:02.000
Schöne<00:00:01.200><c> Grüße</c> aus 1455

00:02.000 --> 00:02.010
Schöne Grüße aus 1455

00:02.010 --> 00:04.000
Schöne Grüße aus 1455
No.<00:00:03.000><c> No.</c>
"""


def srt(*cues):
    return "".join(f"{n}\n00:00:0{n},000 --> 00:00:0{n},900\n{cue}\n\n" for n, cue in enumerate(cues, 1))


ROLLING = srt("Schöne Grüße", "Schöne Grüße\n ", "Schöne Grüße\naus 1455", "aus 1455\nNo. No.", "No. No.")
SAID_TWICE = srt("Schöne Grüße aus 1455", "No.", "No.")


def test_lines_in_a_script_without_spaces_gain_none(tmp_path):
    (tmp_path / "a.srt").write_text(srt("今天天气\n很好。", "我用 iPhone", "OK"), "utf-8")
    assert read_subtitles(tmp_path / "a.srt") == "今天天气很好。我用 iPhone OK"


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.srt", SRT), ("a.srt", ROLLING), ("a.srt", SAID_TWICE), ("a.VTT", VTT), ("a.vtt", SCROLLING)],
)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_only_what_is_spoken_is_read(tmp_path, name, text, encoding, newline):
    (tmp_path / name).write_text(text, encoding, newline=newline)
    assert read_subtitles(tmp_path / name) == "Schöne Grüße aus 1455 No. No."


@pytest.mark.parametrize("content", [b"", b"just some text", SRT.encode("latin-1", "ignore")])
def test_unusable_subtitles_are_an_error_and_not_passed_over(tmp_path, content):
    (tmp_path / "a.srt").write_bytes(content)
    with pytest.raises(ClipError, match=r"a\.srt"):
        read_subtitles(tmp_path / "a.srt")


def test_subtitles_are_found_by_name_and_language(tmp_path):
    for name in ("take [1].de.srt", "take [1].en-US.vtt", "take [1].2.srt", "take [1] b.srt"):
        (tmp_path / name).touch()
    take = tmp_path / "take [1].wav"
    assert find_subtitles(take, "en").name == "take [1].en-US.vtt"
    assert find_subtitles(take, "fr") is None
    with pytest.raises(ClipError, match="--language"):
        find_subtitles(take, None)
    (tmp_path / "take [1].srt").touch()
    assert find_subtitles(take, None).name == "take [1].srt"
