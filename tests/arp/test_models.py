"""The four models against plain autograd, their libraries, and the published checkpoints' layouts."""

import math
import os
import runpy
import sys
import types

import numpy as np
import pytest
import torch
from mmdet.registry import MODELS
from PIL import Image
from safetensors.torch import save_file

from arp import Grounder
from arp.benchmark.dataset import GroundingDataset
from arp.evaluation.scoring import answer_by_heatmaps
from arp.grounding import gradcam
from arp.grounding.overlay import locate
from arp.models import VLM_TYPES
from arp.models.blocks import Tap
from arp.models.checkpoints import read_tensors
from image_mask.errors import UserError

PHRASES = [["dog", "a Black dog on the left of a pot"], ["dog"], ["red car", "dog", "man in a hat"]]


@pytest.fixture(scope="module")
def photos():
    generator = np.random.default_rng(0)
    noise = (generator.integers(256, size=(9, 9, 3), dtype=np.uint8) for _ in PHRASES)
    return [Image.fromarray(each).resize((100 + 30 * n, 80)) for n, each in enumerate(noise)]


@pytest.fixture
def saved(tmp_path):
    def save(content, name="weights.pth"):
        torch.save(content, tmp_path / name)
        return tmp_path / name

    return save


def heatmaps(model, photos):
    from arp.models.vlm import squash

    grids = model.gradcam([squash(np.array(each), model.side, model.resample) for each in photos], PHRASES)
    return [gradcam.to_heatmaps(each, model.side, model.upsampling) for each in grids]


def score(model, pixels, phrase):
    ids = torch.tensor([model.token_ids(phrase)])
    valid = torch.ones_like(ids, dtype=torch.bool)
    text = model.encode_texts(ids, valid)
    return ids, model.match(model.encode_images(pixels), text, valid[:, : text.shape[1]], Tap())[0]


@pytest.mark.parametrize(
    ("kind", "layer"), [("clip", 2), ("clip", 0), ("albef", 4), ("meter", 1), ("meter", 2), ("blip2", 2)]
)
def test_heatmaps_equal_plain_autograd_on_one_pair_at_a_time(small, saved, photos, repository, kind, layer):
    state = small.state(kind)
    model = small.load(kind, saved({"model": state}), layer=layer)
    model.images_per_pass, model.pairs_per_pass = 2, 2
    if kind == "blip2":  # the plain form has transformers' names; LAVIS's are checked below
        state = model.blip.state_dict()
    plain = runpy.run_path(str(repository / "benchmarks/grounding/plain.py"))["Plain"](state, layer)
    found = heatmaps(model, photos)
    for photo, phrases, maps in zip(photos, PHRASES, found, strict=True):
        for phrase, heatmap in zip(phrases, maps, strict=True):
            expected = plain.heatmaps(kind, photo, [model.token_ids(phrase.lower())], model.side)[0]
            torch.testing.assert_close(heatmap, expected, atol=1e-4, rtol=0)
    assert (found[0][0] - found[0][1]).abs().max() > 0.01


@pytest.mark.parametrize("kind", VLM_TYPES)
def test_the_full_size_layout_fits(layouts, kind, tmp_path):
    shapes, extras = layouts[kind]()
    model = MODELS.build(dict(type=VLM_TYPES[kind]))
    state = {name: torch.empty(shape, device="meta") for name, shape in (shapes | extras).items()}
    adapted = model.adapt(state, tmp_path)
    assert {k: v.shape for k, v in adapted.items()} == {k: v.shape for k, v in model.state_dict().items()}
    key_biases = 39 * 1408 if kind == "blip2" else 0  # zeros, which LAVIS does not store
    assert sum(p.numel() for p in model.parameters()) == sum(map(math.prod, shapes.values())) + key_biases


def test_clip_equals_open_clip(small, saved):
    import open_clip

    config = open_clip.get_model_config("ViT-B-32-quickgelu")
    config["vision_cfg"].update(width=128, layers=3)
    config["text_cfg"].update(width=64, heads=1, layers=3)
    theirs, pixels = open_clip.CLIP(**config | dict(embed_dim=64)).eval(), torch.randn(1, 3, 224, 224)
    _, ours = score(small.load("clip", saved(theirs.state_dict())), pixels, "a black dog")
    expected = theirs.get_logits(pixels, open_clip.tokenize(["a black dog"]))[0]
    torch.testing.assert_close(ours, expected[0], atol=1e-4, rtol=1e-4)


def test_blip2_equals_transformers(small, saved, tmp_path):
    from transformers import Blip2ForImageTextRetrieval

    lavis = small.state("blip2")
    first = small.load("blip2", saved({"model": lavis}))
    layer = first.blip.vision_model.encoder.layers[1]
    assert torch.equal(layer.layer_norm2.bias, lavis["visual_encoder.blocks.1.norm2.bias"])
    query, key, value = layer.self_attn.qkv.bias.chunk(3)
    assert torch.equal(query, lavis["visual_encoder.blocks.1.attn.q_bias"]) and not key.any()
    assert torch.equal(value, lavis["visual_encoder.blocks.1.attn.v_bias"])

    theirs, pixels = Blip2ForImageTextRetrieval(first.blip.config).eval(), torch.randn(1, 3, 56, 56)
    theirs.load_state_dict(first.blip.state_dict(), strict=False)
    theirs.vision_model.post_layernorm.eps = 1e-5
    theirs.save_pretrained(tmp_path / "hub", max_shard_size="5MB")
    ids, ours = score(small.load("blip2", tmp_path / "hub"), pixels, "a black dog")
    expected = theirs(pixels, ids, torch.ones_like(ids), use_image_text_matching_head=True).logits_per_image
    torch.testing.assert_close(ours, expected[:, 1])


def test_lora_weights_are_merged(small, saved):
    state, prefix = small.state("clip"), "visual.transformer.resblocks.0."
    pairs = {
        f"{prefix}attn.in_proj_weight": (f"{prefix}attn.in_proj_weight_", (4, 128), (384, 4)),
        f"{prefix}mlp.c_fc.weight": (f"{prefix}mlp.c_fc.", (4, 128), (512, 4)),
        "visual.conv1.weight": ("visual.conv1.", (128, 96), (128 * 32, 128)),
    }
    for stem, a, b in pairs.values():
        state |= {f"{stem}lora_A": torch.randn(a), f"{stem}lora_B": torch.randn(b)}
    path = saved({"epoch": 5, "state_dict": {f"module.{name}": value for name, value in state.items()}})
    loaded = small.load("clip", path).clip.state_dict()
    for name, (stem, _, _) in pairs.items():
        update = (state[f"{stem}lora_B"] @ state[f"{stem}lora_A"]).reshape(state[name].shape)
        torch.testing.assert_close(loaded[name], state[name] + update / 4)


def test_albefs_pretraining_file_is_resized_and_lavis_has_no_token_types(small, saved):
    state = small.state("albef", side=32)
    renamed = {k.replace("text_encoder.e", "text_encoder.bert.e"): v for k, v in state.items()}
    model = small.load("albef", saved({"model": renamed, "epoch": 29}, "ALBEF.pth"))
    given, positions = state["visual_encoder.pos_embed"][0], model.visual_encoder.pos_embed[0]
    grid = given[1:].view(2, 2, -1).permute(2, 0, 1)[None]
    expected = torch.nn.functional.interpolate(grid, 4, mode="bicubic")[0].permute(1, 2, 0).flatten(0, 1)
    torch.testing.assert_close(positions, torch.cat([given[:1], expected]))
    assert model.text_encoder.embeddings.token_type_embeddings.weight.any()
    lavis = small.load("albef", saved({"model": state}, "albef_coco_retrieval_lavis.pt"))
    assert not lavis.text_encoder.embeddings.token_type_embeddings.weight.any()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_lightning_and_safetensors_files_open(saved, tmp_path, monkeypatch):
    module = torch.nn.Sequential(torch.nn.Sequential(torch.nn.Linear(3, 2)), torch.nn.BatchNorm1d(2)).half()
    torch.jit._script.script(module).save(tmp_path / "script.pt")  # As OpenAI saved CLIP. No longer public.
    save_file(module.state_dict(), tmp_path / "a.safetensors")
    callback = type("ModelCheckpoint", (), {"__module__": "lightning_absent"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "lightning_absent", types.SimpleNamespace(ModelCheckpoint=callback))
        saved({"state_dict": module.state_dict(), "callbacks": {callback: {"best": np.float64(1)}}}, "a.ckpt")
    for name in ("script.pt", "a.safetensors", "a.ckpt"):
        torch.testing.assert_close(read_tensors(tmp_path / name), dict(module.state_dict()))


def test_a_checkpoints_code_is_not_run(saved, tmp_path):
    for function, argument in (
        (os.mkdir, str(tmp_path / "ran")),
        (exec, f"open({str(tmp_path / 'ran')!r}, 'w')"),
    ):
        payload = type("Payload", (), {"__reduce__": lambda self, call=(function, (argument,)): call})
        with pytest.raises(UserError, match=r"could run code|is not a checkpoint"):
            Grounder.load(f"clip:{saved({'state_dict': {'a': torch.ones(1)}, 'hook': payload()})}")
        assert not (tmp_path / "ran").exists()


def test_bad_checkpoints_are_named(small, saved, tmp_path):
    path = saved(small.state("albef"))
    with pytest.raises(UserError, match=r"weights.pth: is not a checkpoint of the paper's METER.\n.*missing"):
        small.load("meter", path)
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(UserError, match="cut short"):
        small.load("albef", path)
    with pytest.raises(UserError, match="no such checkpoint"):
        small.load("albef", tmp_path / "absent.pth")
    with pytest.raises(UserError, match=r"layers \[3, 4, 5\], not 1"):
        small.load("albef", "random", layer=1)


def test_grounder_gives_maps_of_each_images_size(small, photos):
    grounder = Grounder(small.load("albef", "random"))
    with torch.inference_mode():
        maps = grounder(photos, PHRASES, parse=False)
    assert [each.shape for each in maps] == [(2, 80, 100), (1, 80, 130), (3, 80, 160)]
    assert all(each.min() >= 0 and 0.8 < each.max() <= 1 for each in maps)
    np.testing.assert_allclose(grounder(np.array(photos[2]), [["DOG "]])[0][0], maps[2][1], atol=1e-4)
    halved = Grounder(grounder.model, amp=True)(photos, PHRASES, parse=False)
    assert np.corrcoef(halved[0].ravel(), maps[0].ravel())[0, 1] > 0.95


@pytest.mark.parametrize(
    ("phrases", "message"),
    [
        ([[" "]], "is empty"),
        ([["dog " * 29]], "has 29 tokens, and ALBEF reads 28"),
        ([["a" * 2001]], "more than 2,000 characters"),
        (["dog"], "a list of phrases"),
        ([["a"], ["b"]], "1 images, but 2 lists"),
    ],
)
def test_bad_phrases_are_named(small, photos, phrases, message):
    with pytest.raises(UserError, match=message):
        Grounder(small.load("albef", "random"))(photos[:1], phrases)


def test_truncation_is_counted_and_keeps_the_closing_token(small):
    model = small.load("albef", "random", truncate=True)
    assert model.check_phrases(["dog " * 28, "dog " * 29]) == 1
    assert model.tokenize("dog " * 40)[0] == model.token_ids("dog " * 28)


def test_the_phrase_cache_is_bounded(small, photos, monkeypatch):
    grounder = Grounder(small.load("clip", "random"))
    monkeypatch.setattr(gradcam, "MAX_CACHED_BYTES", 1000)
    for number in range(20):
        grounder(photos[0], [[f"dog {number}"]])
    assert len(grounder.model.gradcam._texts) <= 4


def test_flat_maps_are_zero_and_have_no_place():
    grids = torch.stack([torch.full((7, 7), 0.3), torch.full((7, 7), torch.nan)])
    assert not gradcam.to_heatmaps(grids, 224, "bicubic").any()
    heatmap = np.zeros((20, 30), np.float32)
    assert locate(heatmap) is None
    heatmap[2:6, 3:9], heatmap[4, 5], heatmap[15:, 20:] = 0.6, 1, 0.9
    assert locate(heatmap) == ([5, 4], [3, 2, 9, 6])


def test_openais_clip_equals_open_clips_and_points_far_above_chance(shared_data):
    import open_clip

    try:
        grounder = Grounder.load("clip", device="cpu")
    except UserError as error:
        if "cannot be downloaded" not in str(error):
            raise
        pytest.skip("OpenAI's CLIP cannot be downloaded")
    theirs, pixels = (
        open_clip.create_model("ViT-B-32-quickgelu", "openai").eval(),
        torch.randn(1, 3, 224, 224),
    )
    expected = theirs.get_logits(pixels, open_clip.tokenize(["a red car"]))[0][0]
    torch.testing.assert_close(score(grounder.model, pixels, "a red car")[1], expected, atol=1e-3, rtol=0)

    root, hits = shared_data / "visual_genome", []
    for photo in GroundingDataset("vg_v1.2", "images", str(root), allow_missing=True).photos:
        trials = photo.questions[::3]
        (maps,) = grounder(photo.path, [[trial.phrases[0] for trial in trials]])
        hits += [
            answer_by_heatmaps(t, m[None], photo.size)["right"] for t, m in zip(trials, maps, strict=True)
        ]
    assert np.mean(hits) > 0.45  # the paper has 0.57, and 0.11 for a random point
