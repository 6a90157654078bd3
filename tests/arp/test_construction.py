import json

from arp.benchmark.construction import Rules
from arp.benchmark.dataset import read_annotations
from arp.benchmark.scene_graphs import Graph, Thing
from arp.benchmark.words import relations_differ

LEFT, RIGHT, BELOW = (0, 0, 40, 50), (60, 0, 100, 50), (0, 60, 100, 100)


def built(things=(), relations=(), contrast=lambda a, b: True, **rules):
    photos = Rules(contrast, **rules).build([Graph("a.jpg", (100, 100), things, relations)])
    return [(each.task, *each.phrases, *each.boxes) for photo in photos for each in photo.questions]


def test_attributes_must_be_one_things_own_on_large_separate_boxes():
    def dogs(box, first=("white", "furry"), second=("black", "furry")):
        return [Thing("dog", LEFT, first), Thing("dog", box, second), Thing("cat", BELOW, ("red",))]

    assert built(dogs(RIGHT)) == [("attribute", "white dog", "black dog", LEFT, RIGHT)]
    assert built(dogs((20, 0, 60, 50))) and not built(dogs((19, 0, 59, 50)))
    assert not built(dogs((20, 0, 60, 50)), max_overlap=0)
    assert not built(dogs((60, 0, 80, 24))) and built(dogs((60, 0, 80, 24)), min_area=0.0005)
    assert not built(dogs(RIGHT, second=("black", "black and white", "furry")))
    assert not built(dogs(RIGHT), contrast=lambda a, b: False)


def test_relations_share_their_anchor_and_priorities_reverse():
    a, b, bed, other_bed = Thing("cat", LEFT), Thing("cat", RIGHT), Thing("bed", BELOW), Thing("bed", RIGHT)
    assert built(relations=[(a, "on", bed), (b, "under", bed)]) == [
        ("relation", "cat on bed", "cat under bed", LEFT, RIGHT)
    ]
    assert not built(relations=[(a, "on", bed), (b, "under", other_bed)])
    assert not built(relations=[(a, "on", bed), (b, "under", bed), (b, "on top of", bed)])
    both_ways = [(a, "on", bed), (bed, "has", a), (bed, "under", a), (a, "near", b), (b, "near", a)]
    assert built(relations=both_ways) == [("priority", "cat on bed", "bed has cat", LEFT, BELOW)]


def test_near_synonyms_are_dropped():
    for pair in ("above|on top of", "wearing|in", "sitting on|on", "is next to|near", "laying on|lying on"):
        assert not relations_differ(*pair.split("|"))
    for pair in ("behind|in front of", "sitting on|standing on", "to the left of|to the right of"):
        assert relations_differ(*pair.split("|"))


def test_wordnet_accepts_most_published_attribute_pairs(wordnet, shared_data):
    assert wordnet.contrast("black", "white") and not wordnet.contrast("gray", "grey")
    assert not wordnet.contrast("furry", "white")
    pairs = [
        q.terms
        for photo in read_annotations(shared_data / "arpgrounding")
        for q in photo.questions
        if q.task == "attribute"
    ]
    assert sum(wordnet.contrast(*terms) for terms in pairs) > 0.9 * len(pairs)


def test_building_from_visual_genome_gives_the_published_pairs(
    wordnet, command, shared_data, tmp_path, capsys
):
    assert command("build", shared_data / "visual_genome/vg_v1.2", "--out", tmp_path) == 0
    ours, published = (
        {
            (photo.name, frozenset(zip(pair.phrases, pair.boxes, strict=True)))
            for photo in read_annotations(folder)
            if int(photo.name.removesuffix(".jpg")) <= 5
            for pair in photo.questions
        }
        for folder in (tmp_path, shared_data / "arpgrounding")
    )
    assert ours == published and len(ours) == 2
    assert command("build", shared_data / "visual_genome/vg_v1.2", "--out", tmp_path) == 1
    assert "exists already" in capsys.readouterr().err


def test_building_from_gqa(wordnet, command, tmp_path, capsys):
    def thing(name, x, attributes, relations):
        return dict(name=name, x=x, y=0, w=40, h=50, attributes=attributes, relations=relations)

    objects = {
        "1": thing("Car", 0, ["red"], [dict(name="behind", object="3")]),
        "2": thing("car", 50, ["blue"], {"0": dict(name="in front of", object="3")}),
        "3": thing("bus", 100, [], [dict(name="near", object="1")]),
    }
    graphs = json.dumps({"7": dict(width=150, height=60, objects=objects)})
    (gqa := tmp_path / "gqa").mkdir()
    (path := gqa / "val_sceneGraphs.json").write_text(graphs, encoding="utf-8-sig")
    assert command("build", gqa, "--out", tmp_path / "out") == 0
    (photo,) = read_annotations(tmp_path / "out")
    assert (photo.name, photo.size) == ("7.jpg", (150, 60))
    assert [each.phrases for each in photo.questions] == [
        ("red car", "blue car"),
        ("car behind bus", "car in front of bus"),
        ("car behind bus", "bus near car"),
    ]
    path.write_text(graphs[:-9])
    assert command("build", gqa, "--out", tmp_path / "cut") == 1
    assert "val_sceneGraphs.json: cannot be parsed" in capsys.readouterr().err
    assert not list((tmp_path / "cut").iterdir())
