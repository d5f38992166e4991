"""Where sentences end."""

from collections.abc import Sequence

from packer.records import Sentence, Word


def ends_sentence(word: str) -> bool:
    """Abbreviations count too: the format is frozen."""
    return word.rstrip("\"'”’").endswith((".", "!", "?", "…"))


def sentences_of(words: Sequence[Word]) -> tuple[Sentence, ...]:
    sentences = []
    first = 0
    for position, word in enumerate(words):
        if ends_sentence(word.text) or position == len(words) - 1:
            sentences.append(Sentence(words[first].start, word.end))
            first = position + 1
    return tuple(sentences)
