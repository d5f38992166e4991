import pytest

from packer.core.languages import is_unspaced, language_code, language_name
from packer.core.scripts import is_right_to_left, spoken_letters
from packer.core.text import tokens, word_errors
from packer.models.asr.whisper.checkpoint import LANGUAGES

MOSS = {
    "zh": "Chinese", "yue": "Cantonese", "en": "English", "ar": "Arabic", "cs": "Czech", "da": "Danish",
    "nl": "Dutch", "fi": "Finnish", "fr": "French", "de": "German", "el": "Greek", "he": "Hebrew",
    "hi": "Hindi", "hu": "Hungarian", "it": "Italian", "ja": "Japanese", "ko": "Korean", "mk": "Macedonian",
    "ms": "Malay", "fa": "Persian (Farsi)", "pl": "Polish", "pt": "Portuguese", "ro": "Romanian",
    "ru": "Russian", "es": "Spanish", "sw": "Swahili", "sv": "Swedish", "tl": "Tagalog", "th": "Thai",
    "tr": "Turkish", "vi": "Vietnamese",
}  # fmt: skip


def test_every_language_of_moss_is_recognised_and_has_its_name():
    assert len(MOSS) == 31 and MOSS.keys() <= LANGUAGES
    assert {code: language_name(code) for code in MOSS} == MOSS
    assert {language_code(name): name for name in MOSS.values()} == MOSS
    assert all(language_code(code) == code for code in LANGUAGES)


@pytest.mark.parametrize(
    ("name", "typed"),
    [
        (
            "Chinese",
            ["Mandarin", "Mandarin Chinese", "cmn", "zh-CN", "zh-TW", "Chinese (Mandarin)", "普通话"],
        ),
        ("Cantonese", ["zh-yue", "zh-HK", "zh_Hant_HK", "Chinese (Cantonese)", "yue-Hant", "粵語"]),
        ("Persian (Farsi)", ["Farsi", "Persian", "fa-IR", "fas"]),
        ("Tagalog", ["Filipino", "fil", "tgl"]),
    ],
)
def test_other_names_are_understood(name, typed):
    assert {language_name(language_code(one)) for one in typed} == {name}


@pytest.mark.parametrize(
    ("text", "heard", "errors"),
    [
        ("今天天气很好。", "今天天气不好", (1, 6)),
        ("今 天 天 氣 很 好", "今天天气很好。", (0, 6)),
        ("我用iPhone 15", "我用 iphone 16", (1, 4)),
        ("佢唔係學生", "他不是学生", (0, 5)),
        ("कुछ अणुओं में", "कुछ अणुओं मैं", (1, 3)),
        ("كَتَبَ الوَلَدُ", "كتب الولد", (0, 2)),
        ("می‌رود", "میرود", (0, 1)),
        ("שָׁלוֹם עוֹלָם", "שלום עולם", (0, 2)),
    ],
)
def test_errors_are_counted_by_character_without_spaces_and_by_word_with_them(text, heard, errors):
    assert word_errors(text, heard) == errors


def test_what_cannot_be_said_alone_stays_with_its_syllable():
    assert [token.text for token in tokens("キャンプだった")] == ["キャ", "ン", "プ", "だっ", "た"]
    assert [token.text for token in tokens("เรียกว่าน้ำ")] == ["เรี", "ย", "ก", "ว่า", "น้ำ"]


def test_the_length_of_a_text_in_latin_letters():
    lengths = [spoken_letters(text) for text in ("Grüße, 42!", "你好。", "안녕", "كَتَبَ", "ᚠᚢ")]
    assert lengths == [13, 6, 4.8, pytest.approx(3.9), None]


def test_direction_and_spacing():
    assert is_right_to_left("BBC قال الولد") and not is_right_to_left("He said שלום")
    assert {code for code in MOSS if is_unspaced(code)} == {"zh", "yue", "ja", "th"}
