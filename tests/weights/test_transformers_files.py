import json
import shutil

import pytest
import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from safetensors.torch import load_file, save_file

from image_mask.errors import UserError
from image_mask.weights import hub, open_model
from image_mask.weights.foreign import adopt
from image_mask.weights.statements import Statements
from image_mask.weights.text_encoder import STANDARD_NAME, _has_standard_vocabulary
from tests.weights.references import assert_same_outputs, run_ours, run_transformers, save_random

SWIN = "model.backbone.conv_encoder.model"


def edited(folder, tmp_path, edit=lambda state: state, **config):
    copy = shutil.copytree(folder, tmp_path / "copy")
    state = edit(load_file(folder / "model.safetensors"))
    save_file({key: tensor.clone() for key, tensor in state.items()}, copy / "model.safetensors")
    (copy / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | config))
    return copy


def without(*starts):
    return lambda state: {key: tensor for key, tensor in state.items() if not key.startswith(starts)}


@pytest.mark.parametrize(("kind", "log_scale", "rows"), [("original", None, 80), ("mm", "auto", 256)])
def test_a_saved_folder_gives_the_outputs_of_transformers(request, kind, log_scale, rows):
    folder, theirs = request.getfixturevalue(kind)
    stored = open_model(folder)
    assert_same_outputs(run_ours(stored.build()), run_transformers(theirs))
    model = stored.config.model
    assert model.bbox_head == dict(log_scale=log_scale, bias=kind == "mm")
    assert (model.denoising_labels, model.backbone.hub_weights, stored.classes) == (rows, None, None)


def test_mm_with_shared_heads_and_five_levels_in_shards(tmp_path):
    swin = transformers.SwinConfig(embed_dim=8, depths=[2] * 4, num_heads=[1] * 4, out_indices=[1, 2, 3, 4])
    theirs = save_random(tmp_path, "MMGroundingDino", backbone_config=swin, num_feature_levels=5)
    (tmp_path / "model.safetensors").unlink()
    theirs.save_pretrained(tmp_path, max_shard_size="1MB")
    assert_same_outputs(run_ours(open_model(tmp_path).build()), run_transformers(theirs))


def test_the_names_of_live_modules_and_of_published_files_are_read_alike(mm, tmp_path):
    folder, theirs = mm
    expected = open_model(folder).state_dict
    live = edited(folder, tmp_path / "live", lambda _: theirs.state_dict())
    torch.testing.assert_close(open_model(live).state_dict, expected, atol=0, rtol=0)

    def as_published(state):
        state = {key.replace(f"{SWIN}.swin.", f"{SWIN}."): tensor for key, tensor in state.items()}
        block = f"{SWIN}.encoder.layers.0.blocks.0.attention.self"
        assert f"{block}.query.weight" in state
        return without(f"{SWIN}.layernorm.")(state) | {f"{block}.relative_position_index": torch.ones(25, 25)}

    published = edited(folder, tmp_path / "published", as_published)
    torch.testing.assert_close(open_model(published).state_dict, expected, atol=0, rtol=0)


@pytest.mark.parametrize(
    "dropped", [("bbox_embed", "class_embed"), ("model.decoder.bbox", "model.decoder.class")]
)
def test_either_name_of_the_heads_is_enough(mm, tmp_path, dropped):
    folder = edited(mm[0], tmp_path, lambda _: without(*dropped)(mm[1].state_dict()))
    torch.testing.assert_close(open_model(folder).state_dict, open_model(mm[0]).state_dict, atol=0, rtol=0)


def test_a_lone_safetensors_file_is_read_by_its_shapes(mm, tmp_path, standard_bert):
    stored = open_model(shutil.copy(mm[0] / "model.safetensors", tmp_path / "alone.safetensors"))
    assert_same_outputs(run_ours(stored.build()), run_transformers(mm[1]))


def test_an_unknown_text_encoder_is_not_guessed(mm, tmp_path):
    with pytest.raises(UserError, match=r"alone.*not bert-base-uncased.*1040, 32, 2"):
        open_model(shutil.copy(mm[0] / "model.safetensors", tmp_path / "alone.safetensors"))


def test_a_bert_of_the_standard_size_keeps_its_own_vocabulary(mm, standard_bert):
    assert open_model(mm[0]).config.model.language_model.name == str(mm[0])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (without("model.enc_output.bias"), "1 missing: memory_trans_fc.bias"),
        (without("model.level_embed"), "lacks level_embed"),
        (without("model.encoder.layers.1."), r"missing: encoder\.layers\.1\."),
        (without("model.decoder.layers.0.self_attn.key.bias"), "missing: .*in_proj_bias"),
        (without("bbox_embed.1", "bbox_embed.2"), r"12 missing: bbox_head\.reg_branches\.1"),
        (without("class_embed", "model.encoder_output_class"), "4 missing: bbox_head.cls_branches"),
        (lambda state: state | {"model.extra": torch.ones(1)}, "1 unexpected: model.extra"),
        (lambda state: state | {"model.enc_output.bias": torch.ones(3)}, "another shape: memory_trans_fc"),
        (lambda state: state | {"model.decoder.class_embed.1.bias": torch.ones(())}, "other copy"),
    ],
)
def test_a_misfit_is_named(mm, tmp_path, edit, message):
    one_name = without("model.decoder.bbox_embed", "model.decoder.class_embed")
    with pytest.raises(UserError, match=rf"(?s)copy: .*{message}"):
        open_model(edited(mm[0], tmp_path, lambda _: edit(one_name(mm[1].state_dict()))))


@pytest.mark.parametrize(
    "setting",
    [dict(activation_function="gelu"), dict(positional_embedding_temperature=10000), dict(model_type="detr")],
)
def test_a_setting_that_no_shape_shows_is_refused(mm, tmp_path, setting):
    with pytest.raises(UserError, match=str(*setting.values())):
        open_model(edited(mm[0], tmp_path, **setting))


def test_short_names_and_ids_go_to_the_hub_and_paths_do_not(original, monkeypatch, tmp_path):
    asked = []
    monkeypatch.setattr(hub, "snapshot_download", lambda name, **_: asked.append(name) or str(original[0]))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    assert (
        open_model("gdino-t").config.model.num_queries
        == open_model("some/one").config.model.num_queries
        == 20
    )
    for name, hint in (("gdino_t", "mean gdino-t"), ("runs/cells", "no such"), ("gone/model.pth", "no such")):
        with pytest.raises(UserError, match=hint):
            open_model(name)
    assert asked == ["IDEA-Research/grounding-dino-tiny", "some/one"]


def test_an_unreachable_hub_takes_two_lines():
    with pytest.raises(
        UserError, match=r"^IDEA-Research/grounding-dino-base: .*ConnectionError.*\n.*copy\.$"
    ):
        open_model("gdino-b")


def test_swin_b_at_full_size_on_the_meta_device():
    cached = try_to_load_from_cache(STANDARD_NAME, "vocab.txt")
    if not isinstance(cached, str):
        pytest.skip(f"{STANDARD_NAME} is not in the hub's cache")
    folder = cached.removesuffix("vocab.txt")
    assert _has_standard_vocabulary(folder)
    sizes = dict(embed_dim=128, depths=[2, 2, 18, 2], num_heads=[4, 8, 16, 32], window_size=12)
    config = transformers.GroundingDinoConfig(
        backbone_config=transformers.SwinConfig(**sizes, out_indices=[2, 3, 4])
    )
    with torch.device("meta"):
        state = transformers.GroundingDinoForObjectDetection(config).state_dict()
    model = adopt(without("model.decoder.bbox_embed")(state), Statements(), "Swin-B").config.model
    swin = model.backbone
    assert (swin.embed_dims, swin.depths, swin.num_heads) == (128, (2, 2, 18, 2), (4, 8, 16, 32))
    assert (swin.window_size, swin.drop_path_rate, model.neck.in_channels) == (12, 0.3, [256, 512, 1024])
    assert (model.num_queries, model.num_heads, model.language_model.name) == (900, 8, STANDARD_NAME)
