"""The published checkpoints' tensor names and shapes, written out by hand from their sources."""


def dense(name, out, inputs):
    return {f"{name}.weight": (out, inputs), f"{name}.bias": (out,)}


def norms(d, *names):
    return {f"{name}.{part}": (d,) for name in names for part in ("weight", "bias")}


def under(prefix, shapes):
    return {prefix + name: shape for name, shape in shapes.items()}


def stack(prefix, indices, shapes):
    return {f"{prefix}{index}.{name}": shape for index in indices for name, shape in shapes.items()}


def bert_attention(at, d, kv=None):
    shapes = dense("self.query", d, d) | dense("self.key", d, kv or d) | dense("self.value", d, kv or d)
    return under(at, shapes | dense("output.dense", d, d) | norms(d, "output.LayerNorm"))


def bert_ffn(d, suffix=""):
    shapes = dense(f"intermediate{suffix}.dense", 4 * d, d) | dense(f"output{suffix}.dense", d, 4 * d)
    return shapes | norms(d, f"output{suffix}.LayerNorm")


def bert(d, depth, words, positions, types=None):
    tables = {"word": words, "position": positions} | ({"token_type": types} if types else {})
    shapes = {f"embeddings.{name}_embeddings.weight": (rows, d) for name, rows in tables.items()}
    layers = stack("encoder.layer.", range(depth), bert_attention("attention.", d) | bert_ffn(d))
    return shapes | norms(d, "embeddings.LayerNorm") | layers


def clip_blocks(d, depth):
    block = {"attn.in_proj_weight": (3 * d, d), "attn.in_proj_bias": (3 * d,)} | dense("attn.out_proj", d, d)
    block |= norms(d, "ln_1", "ln_2") | dense("mlp.c_fc", 4 * d, d) | dense("mlp.c_proj", d, 4 * d)
    return stack("transformer.resblocks.", range(depth), block)


def clip_vit(d, depth, patch, side):
    shapes = {"conv1.weight": (d, 3, patch, patch), "class_embedding": (d,)}
    shapes["positional_embedding"] = ((side // patch) ** 2 + 1, d)
    return shapes | norms(d, "ln_pre", "ln_post") | clip_blocks(d, depth)


def timm_vit(d, hidden, depth, patch, side):
    shapes = {"cls_token": (1, 1, d), "pos_embed": (1, (side // patch) ** 2 + 1, d)}
    shapes |= {"patch_embed.proj.weight": (d, 3, patch, patch), "patch_embed.proj.bias": (d,)}
    block = norms(d, "norm1", "norm2") | dense("attn.qkv", 3 * d, d) | dense("attn.proj", d, d)
    return shapes | stack(
        "blocks.", range(depth), block | dense("mlp.fc1", hidden, d) | dense("mlp.fc2", d, hidden)
    )


def clip(width=768, text_width=512, depth=12):
    t = text_width
    shapes = under("visual.", clip_vit(width, depth, 32, 224) | {"proj": (width, t)}) | clip_blocks(t, depth)
    shapes |= {
        "token_embedding.weight": (49408, t),
        "positional_embedding": (77, t),
        "text_projection": (t, t),
    }
    extras = dict.fromkeys(["input_resolution", "context_length", "vocab_size"], ())
    return shapes | norms(t, "ln_final") | {"logit_scale": ()}, extras


def albef(width=768, depth=12, side=384):
    d = width
    text = bert(d, depth, 30522, 512, 2)
    text |= stack("encoder.layer.", range(depth // 2, depth), bert_attention("crossattention.", d))
    shapes = under("visual_encoder.", timm_vit(d, 4 * d, depth, 16, side) | norms(d, "norm"))
    extras = {
        "temp": (),
        "image_queue": (256, 8),
        "text_queue": (256, 8),
        "queue_ptr": (1,),
        "idx_queue": (1, 8),
    }
    for name in (
        "vision_proj",
        "text_proj",
        "vision_proj_m",
        "text_proj_m",
        "text_encoder.cls.predictions.x",
    ):
        extras |= dense(name, 256, d)
    extras |= norms(d, "visual_encoder_m.norm", "text_encoder_m.embeddings.LayerNorm")
    extras["text_encoder.embeddings.position_ids"] = (1, 512)
    return shapes | under("text_encoder.", text) | dense("itm_head", 2, d), extras


def meter(width=768, depth=12, side=384):
    d = width
    shapes = under("vit_model.visual.", clip_vit(d, depth - 1, 16, side)) | dense("itm_score.fc", 2, 2 * d)
    shapes |= under("text_transformer.", bert(d, depth, 50265, 514, 1)) | {
        "token_type_embeddings.weight": (2, d)
    }
    layer = bert_attention("attention.", d) | bert_attention("crossattention.", d) | bert_ffn(d)
    for stream in ("cross_modal_text", "cross_modal_image"):
        shapes |= dense(f"{stream}_transform", d, d) | dense(f"{stream}_pooler.dense", d, d)
        shapes |= stack(f"{stream}_layers.", range(depth // 2), layer)
    extras = {
        "vit_model.positional_embedding": (77, 512),
        "text_transformer.embeddings.position_ids": (1, 514),
    }
    extras |= norms(512, "vit_model.ln_final") | dense("text_transformer.pooler.dense", d, d)
    return shapes, extras | dense("rank_output", 1, 2 * d)


def blip2(width=768, depth=12, side=364, vision_width=1408, vision_hidden=6144, vision_depth=39):
    """As LAVIS saves it."""
    d, v = width, vision_width
    vit = timm_vit(v, vision_hidden, vision_depth, 14, side)
    vit = {name: shape for name, shape in vit.items() if not name.endswith("qkv.bias")}
    vit |= stack("blocks.", range(vision_depth), {"attn.q_bias": (v,), "attn.v_bias": (v,)})
    former = bert(d, depth, 30523, 512) | stack("encoder.layer.", range(depth), bert_ffn(d, "_query"))
    former |= stack("encoder.layer.", range(0, depth, 2), bert_attention("crossattention.", d, v))
    shapes = under("visual_encoder.", vit) | norms(v, "ln_vision") | under("Qformer.bert.", former)
    extras = {
        "temp": (),
        "Qformer.cls.predictions.bias": (30523,),
        "Qformer.bert.embeddings.position_ids": (1, 512),
    }
    extras |= dense("vision_proj", 256, d) | dense("text_proj", 256, d)
    return shapes | {"query_tokens": (1, 32, d)} | dense("itm_head", 2, d), extras
