import os
import re

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.runner import Runner

from image_mask.engine.checkpoints import description, save_model
from image_mask.engine.config import load_config
from image_mask.errors import UserError
from image_mask.weights import open_model
from tests.weights.references import assert_same_outputs, run_ours, run_transformers

# From mmdet's names to IDEA's, as substitutions in turn. It shares nothing with the package's table.
TO_IDEA = [
    (r"^backbone\.", "backbone.0."),
    (r"patch_embed\.projection", "patch_embed.proj"),
    (r"\.stages\.", ".layers."),
    (r"\.w_msa\.", "."),
    (r"(blocks\.\d+)\.ffn\.layers\.0\.0", r"\1.mlp.fc1"),
    (r"(blocks\.\d+)\.ffn\.layers\.1", r"\1.mlp.fc2"),
    (r"ffn\.layers\.0\.0", "linear1"),
    (r"ffn\.layers\.1", "linear2"),
    (r"^neck\.extra_convs\.0", "neck.convs.3"),
    (r"^neck\.convs\.(\d)\.conv", r"input_proj.\1.0"),
    (r"^neck\.convs\.(\d)\.gn", r"input_proj.\1.1"),
    (r"^language_model\.language_backbone\.body\.model", "bert"),
    (r"^text_feat_map", "feat_map"),
    (r"self_attn\.attn", "self_attn"),
    (r"cross_attn_text\.attn", "ca_text"),
    (r"^(encoder.*)norms\.(\d)", lambda m: f"{m[1]}norm{int(m[2]) + 1}"),
    (r"norms\.(\d)", lambda m: ("norm2", "catext_norm", "norm1", "norm3")[int(m[1])]),
    (r"^bbox_head\.reg_branches\.(\d)\.(\d)", lambda m: f"decoder.bbox_embed.{m[1]}.layers.{int(m[2]) // 2}"),
    (r"^decoder\.bbox_embed\.3", "enc_out_bbox_embed"),
    (r"^query_embedding", "tgt_embed"),
    (r"^memory_trans_fc", "enc_output"),
    (r"^memory_trans_norm", "enc_output_norm"),
    (r"^(enc|decoder|tgt_embed|level_embed)", r"transformer.\1"),
    (r"^dn_query_generator\.label_embedding", "label_enc"),
]


def in_ideas_layout(state):
    converted = {}
    for key, tensor in state.items():
        if "downsample" in key:
            channels, ours, tensor = tensor.shape[-1] // 4, tensor, torch.empty_like(tensor)
            for position, block in enumerate((0, 2, 1, 3)):
                tensor[..., block * channels : (block + 1) * channels] = ours[..., position::4]
        for pattern, replacement in TO_IDEA:
            key = re.sub(pattern, replacement, key)
        converted[key] = tensor
        if key.startswith("transformer.decoder.bbox_embed"):
            converted[key.removeprefix("transformer.decoder.")] = tensor
    extras = ("bert.embeddings.position_ids", "bert.pooler.dense.weight", "bert.pooler.dense.bias")
    return converted | dict.fromkeys(extras, torch.ones(4))


@pytest.mark.parametrize(("wrapper", "prefix"), [("model", "module."), ("model", ""), (None, "")])
def test_ideas_file(original, standard_bert, tmp_path, wrapper, prefix):
    state = {
        prefix + key: value for key, value in in_ideas_layout(open_model(original[0]).state_dict).items()
    }
    torch.save({wrapper: state, "epoch": 3} if wrapper else state, tmp_path / "idea.pth")
    stored = open_model(tmp_path / "idea.pth")
    assert stored.config.model.language_model.name == standard_bert
    assert_same_outputs(run_ours(stored.build()), run_transformers(original[1]))


def test_a_file_from_mmengines_runner(mm, standard_bert, make_batch, tmp_path):
    model = open_model(mm[0]).build()
    model.init_weights = lambda: None
    head = dict(type="GroundingDINOHead", contrastive_cfg=dict(log_scale="auto", bias=True))
    cfg = Config(dict(model=dict(bbox_head=head, language_model=dict(name="/gone/bert"))))
    runner = Runner(
        model,
        str(tmp_path),
        train_dataloader=torch.utils.data.DataLoader([0], collate_fn=lambda _: make_batch([(64, 96)])),
        train_cfg=dict(by_epoch=True, max_epochs=1),
        optim_wrapper=dict(optimizer=dict(type="AdamW", lr=0.0)),
        param_scheduler=dict(type="MultiStepLR", milestones=[1]),
        env_cfg={},
        default_scope="mmdet",
        log_level="ERROR",
        cfg=cfg,
    )
    runner.message_hub.update_info("metric", np.float64(0.5))
    runner.train()
    assert b"HistoryBuffer" in (tmp_path / "epoch_1.pth").read_bytes()
    assert_same_outputs(run_ours(open_model(tmp_path / "epoch_1.pth").build()), run_transformers(mm[1]))


@pytest.mark.parametrize(
    ("tensors", "stated", "expected"),
    [
        ({}, None, (None, False)),
        ({"log_scale": -2.0}, None, (0.0, False)),
        ({"bias": -4.0}, None, ("auto", True)),
        ({"bias": -4.0}, "bias=True", (None, True)),
        ({}, "log_scale='auto'", ("auto", False)),
        ({}, "log_scale=0.0", (0.0, False)),
    ],
)
def test_the_logit_form_of_mmdets_files(original, standard_bert, tmp_path, tensors, stated, expected):
    state = open_model(original[0]).state_dict
    for name, value in tensors.items():
        state |= {f"bbox_head.cls_branches.{i}.{name}": torch.tensor([value]) for i in range(4)}
    text = f"import os\nos.mkdir('{tmp_path}/ran')\n"
    text += f"model = dict(bbox_head=dict(type='GroundingDINOHead', contrastive_cfg=dict({stated})))"
    torch.save(dict(state_dict=state, meta=dict(cfg=text) if stated else {}), tmp_path / "mmdet.pth")
    stored = open_model(tmp_path / "mmdet.pth")
    head = stored.config.model.bbox_head
    assert (head.log_scale, head.bias) == expected and not (tmp_path / "ran").exists()
    for name, value in stored.build().bbox_head.cls_branches[2].named_parameters():
        assert value.item() == tensors.get(name, 0.0)


def test_what_is_filled_in_neither_uses_nor_moves_the_global_generator(original):
    before = torch.get_rng_state()
    first = open_model(original[0]).state_dict
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(5)
    torch.testing.assert_close(open_model(original[0]).state_dict, first, atol=0, rtol=0)


def test_our_own_file_builds_with_or_without_masking(build_tiny, tiny_options, tmp_path):
    model, path = build_tiny("gdino_mini_image_rg"), tmp_path / "model.pth"
    config = load_config("gdino_mini_image_rg", tiny_options)
    save_model(path, model, thresholds={"cat": 0.4}, **description(config, ["cat", "dog"]))
    stored = open_model(tmp_path)
    assert (stored.classes, stored.thresholds) == (["cat", "dog"], {"cat": 0.4})
    plain = stored.build()
    assert not hasattr(plain, "masking") and not plain.training
    assert torch.equal(plain.level_embed, model.level_embed)
    torch.testing.assert_close(stored.build(masking=True).state_dict(), model.state_dict(), atol=0, rtol=0)


def test_pickled_code_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": {"weight": torch.ones(1)}, "args": Trap()}, tmp_path / "trap.pth")
    with pytest.raises(UserError, match="could run code"):
        open_model(tmp_path / "trap.pth")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"fc.weight": torch.ones(1)}, "neither .* first key is fc.weight"),
        ({"net": {"fc.weight": torch.ones(1)}}, "holds no weights"),
        ({"fc.weight": torch.ones(1), "epoch": 1}, "epoch among its weights"),
    ],
)
def test_other_files_are_explained(tmp_path, content, message):
    torch.save(content, tmp_path / "other.pth")
    with pytest.raises(UserError, match=rf"other\.pth: .*{message}"):
        open_model(tmp_path / "other.pth")
