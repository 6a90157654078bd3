"""How often `parse_phrase` finds the subject, and how fast, beside spaCy if that is installed.

    python benchmarks/caft/parsing.py priority_vg.pkl [--relationships FILE] [--triplets FILE]

The rules were written on half of each source. All lines but the first have distinct phrases that were not
looked at.
"Word" is right if the last word of the subject is in the true name; "whole" if the two are equal.
"""

import argparse
import json
import re
import time
import zlib
from pathlib import Path

from arp import parse_phrase
from arp.benchmark.dataset import read_annotations
from arp.benchmark.records import words_of
from arp.grounding.phrases import WORD

Cases = list[tuple[str, str]]  # a phrase, and its subject's name


def sources(args: argparse.Namespace) -> dict[str, Cases]:
    halves: tuple[Cases, Cases] = [], []
    for photo in read_annotations(args.priority):
        for pair in photo.questions:
            halves[zlib.crc32(photo.name.encode()) % 2].extend(zip(pair.phrases, pair.terms, strict=True))
    found = {"priority, all": halves[0] + halves[1], "priority, other half, new phrases": halves[1]}
    if args.relationships:
        records = [
            each for image in json.loads(args.relationships.read_bytes()) for each in image["relationships"]
        ]
        found["Visual Genome's relationships"] = [
            (
                words_of(f"{_name(each['subject'])} {each['predicate']} {_name(each['object'])}"),
                _name(each["subject"]),
            )
            for each in records
        ]
    if args.triplets:
        triplets = re.findall(
            r"\(([^(),\"]+), ([^(),\"]+), ([^(),\"]+)\)", args.triplets.read_text(encoding="utf-8")
        )
        found["Tri-HE's triplets"] = [(words_of(" ".join(each)), words_of(each[0])) for each in triplets]
    seen = {phrase for phrase, _ in halves[0]}
    for name in list(found)[2:]:
        seen |= {phrase for phrase, _ in found[name] if zlib.crc32(phrase.encode()) % 2 == 0}
    return {
        name: cases if name == "priority, all" else sorted({case for case in cases if case[0] not in seen})
        for name, cases in found.items()
    }


def _name(thing: dict) -> str:
    return words_of(thing.get("name") or thing["names"][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("priority", type=Path)
    parser.add_argument("--relationships", type=Path, help="Visual Genome's relationships.json")
    parser.add_argument("--triplets", type=Path, help="Tri-HE's tri-he.json")
    args = parser.parse_args()
    try:
        import spacy

        peer = spacy.load("en_core_web_sm", enable=["tok2vec", "parser"])
    except ImportError, OSError:
        peer = None
    parse_phrase("loads the lexicon")
    for source, cases in sources(args).items():
        names, start = [WORD.findall(name) for _, name in cases], time.process_time()
        parsed = [parse_phrase(phrase) for phrase, _ in cases]
        rate = len(cases) / (time.process_time() - start)
        word = sum(each.subject.rpartition(" ")[2] in name for each, name in zip(parsed, names, strict=True))
        whole = sum(each.described_subject.split() == name for each, name in zip(parsed, names, strict=True))
        line = f"{source}, {len(cases):,}: word {word / len(cases):.1%}, whole {whole / len(cases):.1%}"
        line += f", {rate:,.0f} a second"
        if peer:
            start = time.process_time()
            roots = [next(doc.sents).root.text for doc in peer.pipe(phrase for phrase, _ in cases)]
            rate = len(cases) / (time.process_time() - start)
            word = sum(root in name for root, name in zip(roots, names, strict=True))
            line += f"; spaCy's root {word / len(cases):.1%}, {rate:,.0f} a second"
        print(line)


if __name__ == "__main__":
    main()
