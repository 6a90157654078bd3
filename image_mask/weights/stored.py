"""A model as a file holds it, before it is built."""

import copy
from dataclasses import dataclass
from typing import Any

from mmdet.registry import MODELS
from mmengine.config import Config, ConfigDict
from mmengine.registry import init_default_scope
from torch import Tensor, nn

from image_mask.engine.checkpoints import load_weights


@dataclass
class StoredModel:
    """Weights with all that it takes to use them.

    Args:
        config: A whole config, with `model` and `test_dataloader.dataset.pipeline`.
        state_dict: Under mmdet's names.
        classes: The names it was trained on. None for published weights.
        thresholds: The file's entry of that name, if it has one.
        source: Where it came from, for messages.
    """

    config: Config
    state_dict: dict[str, Tensor]
    classes: list[str] | None = None
    thresholds: dict[str, Any] | None = None
    source: str = "the model"

    def detector_config(self) -> ConfigDict:
        """A copy of `config.model`, without the masking plugin."""
        model = copy.deepcopy(self.config.model)
        if model.type == "MaskedDetector":
            model.type = model.pop("detector")
            del model["masking"]
        return model

    def prompt_names(self, classes: list[str] | None = None) -> list[str]:
        """`classes`, or else its own, as the text encoder reads them: other libraries know no aliases."""
        aliases = dict(self.config.model.get("language_model", {}).get("aliases", ()))
        return [aliases.get(name, name) for name in classes or self.classes or ()]

    def build(self, masking: bool = False) -> nn.Module:
        """The detector in evaluation mode, on the CPU. Only training and drawing masks need `masking`."""
        init_default_scope("mmdet")
        model = MODELS.build(copy.deepcopy(self.config.model) if masking else self.detector_config())
        load_weights(model, self.state_dict, self.source)
        model.eval()
        return model
