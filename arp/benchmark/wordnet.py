"""Which attributes contrast, by WordNet 3.0."""

import io
import warnings
from functools import cache
from pathlib import Path
from typing import Any

import nltk
from nltk.corpus.reader.wordnet import WordNetCorpusReader

from image_mask.errors import UserError

DEBIAN_FOLDER = Path("/usr/share/wordnet")
LEXICAL_FILES = 45


class _Reader(WordNetCorpusReader):
    """English alone, and without the file `lexnames`, which Debian leaves out and we do not use."""

    def open(self, file: str) -> Any:
        if file == "lexnames":
            return io.StringIO("".join(f"{index} {index} 0\n" for index in range(LEXICAL_FILES)))
        return super().open(file)

    def map_wn(self, version: str = "wordnet") -> None:
        return None


class WordNet:
    def __init__(self) -> None:
        with warnings.catch_warnings(action="ignore"):  # of the missing other languages
            self.reader = _Reader(_find(), None)
        self.senses = cache(self._senses)

    def _senses(self, attribute: str) -> tuple[set[Any], set[Any]]:
        """Its synsets, and their hypernyms' hypernyms."""
        own = set(self.reader.synsets(attribute.replace(" ", "_")))
        return own, {top for sense in own for parent in sense.hypernyms() for top in parent.hypernyms()}

    def contrast(self, first: str, second: str) -> bool:
        """They share a grand hypernym, as the paper asks, and no sense: "gray" and "grey" do not contrast."""
        (own, above), (other, other_above) = self.senses(first), self.senses(second)
        return own.isdisjoint(other) and not above.isdisjoint(other_above)


def _find() -> Any:
    for name in ("corpora/wordnet/", "corpora/wordnet.zip/wordnet/"):
        try:
            return nltk.data.find(name)
        except LookupError:
            continue
    if not (DEBIAN_FOLDER / "data.noun").exists():
        raise UserError(
            "WordNet is not installed. Run `python -m nltk.downloader wordnet`, or install the system "
            "package wordnet-base."
        )
    nltk.data.path.append(str(DEBIAN_FOLDER))  # nltk reads only from folders that it knows
    return str(DEBIAN_FOLDER)
