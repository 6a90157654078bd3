"""Small random models of transformers' own classes, and ways to run each library on one input."""

import functools

import torch
import transformers
from mmdet.structures import DetDataSample

NAMES = ("cat", "big dog", "dump truck")
BERT_SIZES = dict(
    vocab_size=1040, hidden_size=32, num_hidden_layers=2, num_attention_heads=2, intermediate_size=48
)


@functools.cache
def tokenizer():
    """transformers' Grounding DINO takes the separators' ids to be bert-base-uncased's."""
    words = {0: "[PAD]", 100: "[UNK]", 101: "[CLS]", 102: "[SEP]", 103: "[MASK]", 1012: ".", 1029: "?"}
    words |= dict(enumerate(" ".join(NAMES).split(), start=1030))
    return transformers.BertTokenizer(vocab={words.get(i, f"[unused{i}]"): i for i in range(1040)})


def shake(model, size=0.03):
    """No two tensors stay alike, so that any swap of names shows in the outputs."""
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            faint = any(part in name for part in ("gamma_", "_param", "position_bias"))
            parameter.add_(torch.randn_like(parameter) * (0.5 if faint else size))
    return model.eval()


def save_random(folder, family, **options):
    torch.manual_seed(0)
    swin = dict(
        embed_dim=8, depths=[2, 2, 3, 1], num_heads=[1, 2, 2, 4], window_size=5, out_indices=[2, 3, 4]
    )
    sizes = dict(
        backbone_config=transformers.SwinConfig(**swin),
        text_config=transformers.BertConfig(**BERT_SIZES),
        d_model=64,
        num_queries=20,
        encoder_layers=2,
        decoder_layers=3,
        encoder_ffn_dim=96,
        decoder_ffn_dim=80,
        encoder_attention_heads=4,
        decoder_attention_heads=4,
    )
    config = getattr(transformers, f"{family}Config")(**sizes | options)
    model = shake(getattr(transformers, f"{family}ForObjectDetection")(config))
    if family == "GroundingDino":  # Bare dot products would saturate every score.
        model.model.decoder.layer_norm.weight.data *= 0.1
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return model


def pixels(size=(101, 140)):
    return torch.randn(1, 3, *size, generator=torch.Generator().manual_seed(1))


@torch.no_grad()
def run_ours(model, size=(101, 140)):
    """Each query's token scores, and its box in shares of the image."""
    sample = DetDataSample(metainfo=dict(text=NAMES, img_shape=size, batch_input_shape=size))
    logits, boxes = model(pixels(size), [sample], mode="tensor")
    return logits.sigmoid(), boxes


@torch.no_grad()
def run_transformers(model, size=(101, 140), tokenize=None):
    text = (tokenize or tokenizer())(" . ".join(NAMES) + " .", return_tensors="pt")
    outputs = model(pixel_values=pixels(size), **text)
    return outputs.logits[..., : text.input_ids.shape[1]].sigmoid(), outputs.pred_boxes


def assert_same_outputs(found, expected):
    assert expected[0].std() > 0.01 and expected[1].std() > 0.01
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
