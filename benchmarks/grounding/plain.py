"""The plain loop: each model written straight from its weights, with both towers run for every phrase.

It uses none of `arp`'s code, so the tests check the fast heatmaps against it too. In its favour, weights need
no gradient, and attention is unfused only in the layer that is read, and after it for a second derivative.
"""

import math

import torch
import torch.nn.functional as F


class Plain:
    def __init__(self, weights, layer):
        self.w, self.layer, self.kept, self.unfuse = weights, layer, None, False
        self.device = next(iter(weights.values())).device

    def count(self, stack):
        return len({name.removeprefix(stack).split(".")[0] for name in self.w if name.startswith(stack)})

    def dense(self, name, x):
        return F.linear(x, self.w[f"{name}.weight"], self.w[f"{name}.bias"])

    def norm(self, name, x, eps):
        return F.layer_norm(x, x.shape[-1:], self.w[f"{name}.weight"], self.w[f"{name}.bias"], eps)

    def attention(self, q, k, v, bias=None, keep=False, heads=None):
        q, k, v = (x.unflatten(-1, (heads or x.shape[-1] // 64, -1)).transpose(1, 2) for x in (q, k, v))
        if not keep and not (self.unfuse and self.kept is not None):
            return F.scaled_dot_product_attention(q, k, v, bias).transpose(1, 2).flatten(2)
        logits = q @ k.mT / math.sqrt(q.shape[-1])
        weights = (logits if bias is None else logits + bias).softmax(-1)
        if keep:
            self.kept = weights.requires_grad_()
        return (weights @ v).transpose(1, 2).flatten(2)

    def patches(self, pixels, kernel, bias, class_token, positions):
        x = F.conv2d(pixels, self.w[kernel], self.w.get(bias), self.w[kernel].shape[-1]).flatten(2).mT
        return torch.cat([self.w[class_token].view(1, 1, -1).expand(len(x), 1, -1), x], 1) + self.w[positions]

    def clip_blocks(self, stack, x, bias=None, keep=None):
        for i in range(self.count(stack)):
            at = f"{stack}{i}."
            projection = self.w[f"{at}attn.in_proj_weight"], self.w[f"{at}attn.in_proj_bias"]
            qkv = F.linear(self.norm(f"{at}ln_1", x, 1e-5), *projection).chunk(3, -1)
            x = x + self.dense(f"{at}attn.out_proj", self.attention(*qkv, bias, i == keep))
            hidden = self.dense(f"{at}mlp.c_fc", self.norm(f"{at}ln_2", x, 1e-5))
            x = x + self.dense(f"{at}mlp.c_proj", hidden * torch.sigmoid(1.702 * hidden))
        return x

    def clip_vit(self, at, pixels, keep=None):
        x = self.patches(
            pixels, f"{at}conv1.weight", None, f"{at}class_embedding", f"{at}positional_embedding"
        )
        x = self.clip_blocks(f"{at}transformer.resblocks.", self.norm(f"{at}ln_pre", x, 1e-5), keep=keep)
        return self.norm(f"{at}ln_post", x, 1e-5)

    def vit_blocks(self, stack, x, norm, qkv, out, heads=None):
        for i in range(self.count(stack)):
            at = f"{stack}{i}."
            parts = self.dense(at + qkv, self.norm(f"{at}{norm}1", x, 1e-6)).chunk(3, -1)
            x = x + self.dense(at + out, self.attention(*parts, heads=heads))
            x = x + self.dense(
                f"{at}mlp.fc2", F.gelu(self.dense(f"{at}mlp.fc1", self.norm(f"{at}{norm}2", x, 1e-6)))
            )
        return x

    def bert_attention(self, at, x, source, bias=None, keep=False, eps=1e-12, inner="self"):
        names = (f"{at}.{inner}.{name}" for name in ("query", "key", "value"))
        mixed = self.attention(*map(self.dense, names, (x, source, source), strict=True), bias, keep)
        return self.norm(f"{at}.output.LayerNorm", x + self.dense(f"{at}.output.dense", mixed), eps)

    def bert_ffn(self, at, x, eps=1e-12, suffix=""):
        hidden = F.gelu(self.dense(f"{at}intermediate{suffix}.dense", x))
        return self.norm(
            f"{at}output{suffix}.LayerNorm", x + self.dense(f"{at}output{suffix}.dense", hidden), eps
        )

    def bert_embeddings(self, at, ids, positions, eps):
        x = self.w[f"{at}word_embeddings.weight"][ids] + self.w[f"{at}position_embeddings.weight"][positions]
        return self.norm(f"{at}LayerNorm", x + self.w[f"{at}token_type_embeddings.weight"][0], eps)

    def clip(self, pixels, ids, mask):
        image = self.clip_vit("visual.", pixels, self.layer)[:, 0] @ self.w["visual.proj"]
        causal = torch.full((ids.shape[1],) * 2, -torch.inf, device=self.device).triu(1)
        x = self.w["token_embedding.weight"][ids] + self.w["positional_embedding"]
        x = self.norm("ln_final", self.clip_blocks("transformer.resblocks.", x, causal), 1e-5)
        text = x[range(len(x)), ids.argmax(1)] @ self.w["text_projection"]
        return self.w["logit_scale"].exp() * F.cosine_similarity(image, text)

    def albef(self, pixels, ids, mask):
        names = "patch_embed.proj.weight", "patch_embed.proj.bias", "cls_token", "pos_embed"
        image = self.patches(pixels, *(f"visual_encoder.{name}" for name in names))
        image = self.vit_blocks("visual_encoder.blocks.", image, "norm", "attn.qkv", "attn.proj")
        image = self.norm("visual_encoder.norm", image, 1e-6)
        x = self.bert_embeddings("text_encoder.embeddings.", ids, slice(ids.shape[1]), 1e-12)
        for i in range(depth := self.count("text_encoder.encoder.layer.")):
            at = f"text_encoder.encoder.layer.{i}."
            x = self.bert_attention(f"{at}attention", x, x, padding(mask))
            if i >= depth // 2:
                x = self.bert_attention(f"{at}crossattention", x, image, keep=i == self.layer)
            x = self.bert_ffn(at, x)
        return self.dense("itm_head", x[:, 0])[:, 1]

    def meter(self, pixels, ids, mask):
        bias, types = padding(mask), self.w["token_type_embeddings.weight"]
        x = self.bert_embeddings("text_transformer.embeddings.", ids, mask.cumsum(1) * mask + 1, 1e-5)
        for i in range(self.count("text_transformer.encoder.layer.")):
            at = f"text_transformer.encoder.layer.{i}."
            x = self.bert_ffn(at, self.bert_attention(f"{at}attention", x, x, bias, eps=1e-5), 1e-5)
        x = self.dense("cross_modal_text_transform", x) + types[0]
        y = self.dense("cross_modal_image_transform", self.clip_vit("vit_model.visual.", pixels)) + types[1]
        for i in range(self.count("cross_modal_text_layers.")):
            text, image = f"cross_modal_text_layers.{i}.", f"cross_modal_image_layers.{i}."
            own_x = self.bert_attention(f"{text}attention", x, x, bias)
            own_y = self.bert_attention(f"{image}attention", y, y, keep=i == self.layer)
            x, y = (
                self.bert_ffn(text, self.bert_attention(f"{text}crossattention", own_x, y)),
                self.bert_ffn(image, self.bert_attention(f"{image}crossattention", own_y, x, bias)),
            )
        x, y = (
            self.dense("cross_modal_text_pooler.dense", x[:, 0]),
            self.dense("cross_modal_image_pooler.dense", y[:, 0]),
        )
        return self.dense("itm_score.fc", torch.cat([x.tanh(), y.tanh()], 1)).log_softmax(1)[:, 1]

    def blip2(self, pixels, ids, mask):
        names = "patch_embedding.weight", "patch_embedding.bias", "class_embedding", "position_embedding"
        image = self.patches(pixels, *(f"vision_model.embeddings.{name}" for name in names))
        parts = "layer_norm", "self_attn.qkv", "self_attn.projection"
        image = self.vit_blocks("vision_model.encoder.layers.", image, *parts, heads=16)
        image = self.norm("vision_model.post_layernorm", image, 1e-5)
        text = self.w["embeddings.word_embeddings.weight"][ids]
        text = text + self.w["embeddings.position_embeddings.weight"][: ids.shape[1]]
        x = self.norm(
            "qformer.layernorm", torch.cat([self.w["query_tokens"].expand(len(ids), -1, -1), text], 1), 1e-12
        )
        bias = padding(F.pad(mask, (32, 0), value=1))
        for i in range(self.count("qformer.encoder.layer.")):
            at = f"qformer.encoder.layer.{i}."
            x = self.bert_attention(f"{at}attention", x, x, bias, inner="attention")
            queries = x[:, :32]
            if i % 2 == 0:
                queries = self.bert_attention(
                    f"{at}crossattention", queries, image, keep=i == self.layer, inner="attention"
                )
            x = torch.cat([self.bert_ffn(at, queries, suffix="_query"), self.bert_ffn(at, x[:, 32:])], 1)
        return self.dense("itm_head", x[:, :32])[..., 1].mean(1)

    def grids(self, kind, photos, token_ids, side, second_order=False):
        """(pairs, 1, rows, columns) for a PIL image and a phrase each."""
        from torchvision.transforms.functional import normalize, to_tensor

        squashed = {id(each): each.convert("RGB") for each in photos}
        squashed = {
            key: each.resize((side, side), 3 if kind == "meter" else 2) for key, each in squashed.items()
        }
        pixels = torch.stack([to_tensor(squashed[id(each)]) for each in photos])
        pixels = normalize(pixels, (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711))
        length = dict(clip=77, albef=30, meter=40).get(kind, max(map(len, token_ids)))
        ids = torch.tensor([each + [int(kind == "meter")] * (length - len(each)) for each in token_ids])
        mask = torch.tensor([[1] * len(each) + [0] * (length - len(each)) for each in token_ids])
        pixels, ids, mask = (each.to(self.device) for each in (pixels, ids, mask))
        self.kept, self.unfuse = None, second_order and kind != "clip"  # CLIP reads its last block
        self.scores = getattr(self, kind)(pixels, ids, mask)
        (gradient,) = torch.autograd.grad(self.scores.sum(), self.kept, create_graph=second_order)
        cam = ((self.kept if second_order else self.kept.detach()) * gradient).relu()[..., 1:].mean(1)
        if kind == "albef":
            cam = (cam * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        else:
            cam = cam.mean(1) if kind == "blip2" else cam[:, 0]
        return cam.view(len(ids), 1, math.isqrt(cam.shape[1]), -1)

    def heatmaps(self, kind, photo, token_ids, side):
        """(phrases, side, side) for a PIL image, which is repeated for each phrase."""
        grids = self.grids(kind, [photo] * len(token_ids), token_ids, side)
        maps = F.interpolate(grids, (side, side), mode="bilinear" if kind == "albef" else "bicubic")[:, 0]
        maps = maps - maps.amin((1, 2), keepdim=True)
        return (maps / maps.amax((1, 2), keepdim=True)).cpu()

    def caft_loss(self, kind, photos, first_ids, second_ids, side):
        """The paper's equation 7, by a whole pass for each text."""
        first, second = (self.grids(kind, photos, ids, side, True) for ids in (first_ids, second_ids))
        return (first * second).mean()


def padding(mask):
    return (1 - mask[:, None, None]) * -10_000.0
