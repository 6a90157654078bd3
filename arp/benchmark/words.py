"""Our word lists. They are model-labelled: the paper publishes none."""

ATTRIBUTES = {
    "action": """bending breaking carrying catching clapping crashing crossing crouching cutting diving
        drinking eating falling floating flying following gazing gesturing grazing hanging hiding holding
        jumping kicking kneeling laying leading leaning leaping licking looking lying moving nursing pitching
        playing posing racing reaching reading reclining resting riding rolling running seated sitting skiing
        sleeping sliding smiling speaking splashing squatting standing staring surfing swimming swinging
        talking throwing touching turning waiting walking watching wearing""",
    "color": """beige black blond blonde blue bronze brown brunette burgundy cream dark gold golden gray green
        grey light maroon navy orange pale pink purple red silver tan teal turquoise violet white yellow""",
    "material": """brick cardboard cement ceramic cloth concrete copper cotton denim glass iron leather marble
        metal paper plaster plastic porcelain rock rubber steel stone stucco tile tiled wicker wire wood
        wooden wool""",
    "size": "big compact giant high huge large little long low narrow short small tall thick thin tiny wide",
    "state": """adult baby baked bent broken burnt chipped chopped clean closed cooked covered cut damaged
        decorated dirty dried dry elderly empty fallen filled folded fried full grilled juvenile muddy new old
        open opened painted parked ripe roasted rough sliced smooth stacked toasted wet withered young""",
}
ACTIONS = """ride rides eats faces plays watch watches holds wears sits stands lays lies stirs covers carries
    pulls looks seated parked stacked fell"""
NOT_ACTIONS = "building ceiling clothing"
PLACES = """above across against along around at atop away back behind below beneath beside between beyond
    bottom by front in inside left middle near next on outside over right side top under underneath"""

# Relations in one row may both be true of one thing, or mean the same.
ALIKE = (
    "on|on top of|atop|above|over|upon|onto|in|inside|inside of|into|within|at|of|along|riding|covering",
    "in|wearing|wears|wear|has|have|with|has on|dressed in|holding|holds|carrying|of",
    "near|next to|beside|by|close to|alongside|along|at|with|and|side of|on side of|against|around",
    "under|below|beneath|underneath|bottom of|on bottom of|at bottom of",
    "behind|in back of|back of|on back of|beyond",
    "in front of|front of|on front of|before|ahead of",
    "left of|to left of|on left of|on left side of",
    "right of|to right of|on right of|on right side of",
    "watching|looking at|watches|watch|facing",
)
FILLERS = {"a", "an", "the", "is", "are"}

_ATTRIBUTE_KINDS = {word: kind for kind, words in ATTRIBUTES.items() for word in words.split()}
_ACTIONS, _NOT_ACTIONS, _PLACES = (set(words.split()) for words in (ACTIONS, NOT_ACTIONS, PLACES))
_ALIKE = [set(row.split("|")) for row in ALIKE]
_LEMMAS = {"sits": "sitting", "seated": "sitting", "stands": "standing", "laying": "lying", "lays": "lying"}


def _is_verb(word: str) -> bool:
    return word in _ACTIONS or (word.endswith("ing") and len(word) > 4 and word not in _NOT_ACTIONS)


def category(split: str, term: str) -> str | None:
    """The paper's figure 5 category of an attribute or a relation, if the lists know it."""
    words = term.split()
    if split == "attribute":
        return _ATTRIBUTE_KINDS.get(words[-1]) if words else None
    if split == "relation":
        return "action" if any(map(_is_verb, words)) else "spatial" if _PLACES.intersection(words) else None
    return None


def relations_differ(first: str, second: str) -> bool:
    """Stands in for the authors' filtering by hand. A bare "on" is true of whatever is "sitting on" too."""
    a, b = (
        [_LEMMAS.get(word, word) for word in each.split() if word not in FILLERS] for each in (first, second)
    )
    if not a or not b or _alike(a, b):
        return False
    if _is_verb(a[0]) and _is_verb(b[0]) and a[0] != b[0]:
        return True
    return not _alike(*(each[1:] if _is_verb(each[0]) and each[1:] else each for each in (a, b)))


def _alike(a: list[str], b: list[str]) -> bool:
    return a == b or any({" ".join(a), " ".join(b)} <= row for row in _ALIKE)
