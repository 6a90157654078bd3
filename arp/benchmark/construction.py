"""The paper's section 3.1: pairs from scene graphs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations, product

from arp.benchmark.records import Photo, Question
from arp.benchmark.scene_graphs import Graph, Thing
from arp.benchmark.words import relations_differ
from image_mask.data.geometry import area, overlap, shared_area


@dataclass
class Rules:
    """The defaults are those that the published pairs follow. The paper's text has 0.0005 and 0.

    Args:
        attributes_contrast: Whether two attributes are different values of one property.
        min_area: The smallest box, as a share of the image.
        max_overlap: The most that two boxes may share, as a share of the smaller.
    """

    attributes_contrast: Callable[[str, str], bool]
    min_area: float = 0.05
    max_overlap: float = 0.5

    def build(self, graphs: Iterable[Graph]) -> Iterator[Photo]:
        for graph in graphs:
            questions = [*self._attribute(graph), *self._relation(graph), *self._priority(graph)]
            if questions:
                yield Photo(graph.image, graph.size, questions)

    def _large(self, thing: Thing, graph: Graph) -> bool:
        inside = shared_area(thing.box, (0, 0, *graph.size))
        return (
            bool(thing.name and inside) and area(thing.box) >= self.min_area * graph.size[0] * graph.size[1]
        )

    def _apart(self, a: Thing, b: Thing) -> bool:
        return a.box != b.box and overlap(a.box, b.box) <= self.max_overlap

    def _attribute(self, graph: Graph) -> Iterator[Question]:
        """Two things of one name, with contrasting attributes that the other has in no wording."""
        by_name: dict[str, dict[Thing, set[str]]] = defaultdict(lambda: defaultdict(set))
        for thing in graph.things:
            if self._large(thing, graph):
                by_name[thing.name][thing].update(filter(None, thing.attributes))
        for name, things in by_name.items():
            for a, b in combinations(things, 2):
                if self._apart(a, b):
                    choices = product(_only(things[a], things[b]), _only(things[b], things[a]))
                    if terms := next((each for each in choices if self.attributes_contrast(*each)), None):
                        phrases = tuple(f"{term} {name}" for term in terms)
                        yield Question("attribute", phrases, (a.box, b.box), terms)

    def _relation(self, graph: Graph) -> Iterator[Question]:
        """Two things of one name, in different relations to the same third."""
        groups: dict[tuple[str, Thing], dict[Thing, list[str]]] = defaultdict(lambda: defaultdict(list))
        for subject, predicate, anchor in graph.relations:
            if predicate and anchor.name and subject != anchor and self._large(subject, graph):
                groups[subject.name, anchor][subject].append(predicate)
        for (name, anchor), subjects in groups.items():
            for a, b in combinations(subjects, 2):
                # A phrase must fit its own subject alone, by all that is known of the other.
                own_a, own_b = (
                    [p for p in subjects[own] if all(relations_differ(p, q) for q in subjects[other])]
                    for own, other in ((a, b), (b, a))
                )
                if own_a and own_b and self._apart(a, b):
                    terms = own_a[0], own_b[0]
                    phrases = tuple(f"{name} {term} {anchor.name}" for term in terms)
                    yield Question("relation", phrases, (a.box, b.box), terms)

    def _priority(self, graph: Graph) -> Iterator[Question]:
        """Two things, each the subject of a relation to the other."""
        first_said: dict[tuple[Thing, Thing], str] = {}
        for a, predicate, b in graph.relations:
            if not predicate or a.name == b.name or (a, b) in first_said:
                continue
            first_said[a, b] = predicate
            if (b, a) in first_said and self._large(a, graph) and self._large(b, graph) and self._apart(a, b):
                phrases = f"{b.name} {first_said[b, a]} {a.name}", f"{a.name} {predicate} {b.name}"
                yield Question("priority", phrases, (b.box, a.box), (b.name, a.name))


def _only(own: set[str], other: set[str]) -> list[str]:
    said = {word for attribute in other for word in attribute.replace("grey", "gray").split()}
    return sorted(each for each in own if not said.issuperset(each.replace("grey", "gray").split()))
