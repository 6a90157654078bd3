"""Turns the tensors of a published YOLO-World into a whole, checked model."""

from collections.abc import Mapping

import torch
from torch import Tensor

from image_mask.engine.config import shipped_config
from image_mask.engine.fit import require_fit
from image_mask.errors import UserError
from image_mask.models.yolo_world.sizes import SIZES
from image_mask.weights.foreign import hollow_model
from image_mask.weights.stored import StoredModel

BASE_CONFIG = "yolo_world_s_baseline"
STEM = "backbone.image_model.stem.conv.weight"


def adopt_yolo_world(tensors: Mapping[str, Tensor], source: str) -> StoredModel:
    state = {key: tensor for key, tensor in tensors.items() if not key.endswith("embeddings.position_ids")}
    sizes = {torch.Size(size.widths[:1]): name for name, size in SIZES.items()}
    if (size := sizes.get(state[STEM].shape[:1])) is None:
        raise UserError(
            f"{source}: its stem, {list(state[STEM].shape)}, fits none of YOLO-World's four sizes."
        )
    config = shipped_config(BASE_CONFIG)
    config.merge_from_dict(
        {
            "model.backbone.size": size,
            "model.neck.image_pooling": any(key.startswith("neck.text_enhancer.") for key in state),
            "model.bbox_head.unit_length": not any(".cls_contrasts.0.norm." in key for key in state),
        }
    )
    config.model.blank = True  # its authors' advice for vocabularies of one's own
    wanted = hollow_model(config.model).state_dict()
    require_fit(state, wanted, f"{source}: does not fit YOLO-World-{size.upper()}.")
    return StoredModel(config, state, source=source)
