"""Chooses the tokenizer and BERT config for a file, which holds only BERT's weights."""

import re
import zlib
from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from image_mask.errors import UserError
from image_mask.weights.conversion import count_indices
from image_mask.weights.names import BERT

STANDARD_NAME = "google-bert/bert-base-uncased"
STANDARD_SIZES = (30522, 768, 12)  # tokens, width, layers
STANDARD_VOCABULARY_CRC = 0x64276BA4


def choose_text_encoder(state: Mapping[str, Tensor], stated: str | None, source: str) -> str:
    """`stated` is the hub id or folder that the file's own config gives, if it has one."""
    layers = count_indices(state, f"{BERT}.encoder.layer.")
    sizes = (*state[f"{BERT}.embeddings.word_embeddings.weight"].shape, layers)
    standard = sizes == STANDARD_SIZES
    if stated and Path(stated).is_dir():
        # By preference the hub's name, so that a model tuned from this one does not depend on the folder.
        return STANDARD_NAME if standard and _has_standard_vocabulary(stated) else str(Path(stated).resolve())
    # Any other path is one on the machine that trained the model.
    if stated and re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", stated) and Path(stated).name != "bert-base-uncased":
        return stated
    if not standard:
        raise UserError(
            f"{source}: its text encoder is not bert-base-uncased (tokens, width and layers are {sizes}), "
            f"and {f'{stated} is not here' if stated else 'nothing says which it is'}."
        )
    return STANDARD_NAME


def _has_standard_vocabulary(folder: str) -> bool:
    from transformers import AutoTokenizer

    ids = AutoTokenizer.from_pretrained(folder, trust_remote_code=False).get_vocab()
    return zlib.crc32("\n".join(sorted(ids, key=ids.__getitem__)).encode()) == STANDARD_VOCABULARY_CRC
