"""What the four vision-language models share: their weights, inputs and place in Grad-CAM."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from arp.grounding.gradcam import GradCAM, to_heatmaps
from arp.grounding.parsed import LABEL, ground_parsed
from arp.models import MAX_CHARACTERS, RANDOM
from arp.models.base import GroundingModel, fingerprint
from arp.models.blocks import Match, Tap, select
from arp.models.checkpoints import State, fetch, read_tensors
from image_mask.data.loading import read_image
from image_mask.engine.fit import require_fit
from image_mask.errors import UserError
from image_mask.models.language import load_tokenizer
from image_mask.ops.linear import speed_up_linears

MEAN, STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


def squash(rgb: np.ndarray, side: int, resample: Image.Resampling) -> Tensor:
    """(side, side, 3) uint8. The whole image is kept, so a place on the map is a place in the image."""
    return torch.from_numpy(np.array(Image.fromarray(rgb).resize((side, side), resample)))


def _add_pixels(side: int, resample: Image.Resampling, sample: dict) -> dict:
    return dict(sample, pixels=squash(read_image(sample["photo"].path), side, resample))


class VisionLanguageModel(GroundingModel):
    """A model in three parts: what depends on the image alone, on the phrase alone, and on both.

    Args:
        weights: A checkpoint file, `"random"` for seeded random weights, or None for the paper's checkpoint.
        layer: Whose attention Grad-CAM reads, from 0. None for the paper's.
        truncate: Cut a phrase that is too long, in place of refusing it.
        parse: Have `test_step` ground by the parse.
        **shape: Sizes other than the published ones, as `build` takes them.
    """

    title: ClassVar[str]
    published: ClassVar[str]  # a URL, or a repository on the Hugging Face hub
    tokenizer_name: ClassVar[str]
    max_tokens: ClassVar[int]
    default_layer: ClassVar[int]
    images_per_pass: ClassVar[int]
    pairs_per_pass: ClassVar[int]
    resample: ClassVar[Image.Resampling] = Image.Resampling.BILINEAR
    upsampling: ClassVar[str] = "bicubic"
    side: int

    def __init__(
        self,
        weights: str | None = None,
        layer: int | None = None,
        truncate: bool = False,
        parse: bool = False,
        **shape: int,
    ) -> None:
        super().__init__()
        self.weights, self.truncate, self.parse = weights, truncate, parse
        self.layer = self.default_layer if layer is None else layer
        with torch.device("meta"):
            layers = self.build(**shape)
        if self.layer not in layers:
            raise UserError(f"Grad-CAM can read {self.title}'s layers {list(layers)}, not {self.layer}.")
        speed_up_linears(self)
        self.gradcam = GradCAM(self)

    def build(self) -> Sequence[int]:
        """Creates the modules and sets `side`. Returns the layers whose attention can be read."""
        raise NotImplementedError

    def adapt(self, state: State, path: Path) -> State:
        """A published file's tensors under this model's names, less those that no heatmap depends on."""
        raise NotImplementedError

    def encode_images(self, pixels: Tensor) -> list[Any]:
        """From normalised (B, 3, S, S): tensors or sources, each with a row for each image."""
        raise NotImplementedError

    def encode_texts(self, ids: Tensor, valid: Tensor) -> Tensor:
        """(P, T, C), or (P, 1, C) for a model that pools its text."""
        raise NotImplementedError

    def match(self, images: list[Any], text: Tensor, valid: Tensor, tap: Tap | None) -> Match:
        """From a row of `images` and of `text` for each pair."""
        raise NotImplementedError

    def matching_loss(self, images: list[Any], text: Tensor, valid: Tensor, owners: Tensor) -> Tensor:
        """The model's own objective. Each text meets its image, and as a negative the one before."""
        rows = torch.cat([owners, owners.roll(1)])
        odds = self.match(select(images, rows), text.repeat(2, 1, 1), valid.repeat(2, 1), None).odds.float()
        return F.binary_cross_entropy_with_logits(odds, (rows == owners.repeat(2)).float())

    def init_weights(self) -> None:
        self.to_empty(device="cpu")
        if self.weights == RANDOM:
            self._randomize()
        else:
            path = Path(self.weights).expanduser() if self.weights else fetch(self.published)
            state = self.adapt(read_tensors(path), path)
            require_fit(state, self.state_dict(), f"{path}: is not a checkpoint of the paper's {self.title}.")
            # Copied, as the file's tensors may be views of a mapping that a later save would overwrite.
            self.load_state_dict(state)
        self.requires_grad_(False).eval()
        self.gradcam.forget()

    @torch.no_grad()
    def _randomize(self) -> None:
        generator = torch.Generator().manual_seed(0)
        for module in self.modules():
            for name, parameter in module.named_parameters(recurse=False):
                mean = 1.0 if isinstance(module, nn.LayerNorm) and name == "weight" else 0.0
                parameter.normal_(mean, 0.02, generator=generator)

    @cached_property
    def tokenizer(self) -> Any:
        return load_tokenizer(self.tokenizer_name)

    def token_ids(self, text: str) -> list[int]:
        """With the opening and closing tokens."""
        return self.tokenizer.encode(text, verbose=False)

    def tokenize(self, phrase: str) -> tuple[list[int], bool]:
        """The ids, and whether they were cut."""
        text = " ".join(phrase.lower().split())
        if len(text) > MAX_CHARACTERS and not self.truncate:
            raise UserError(
                f"The phrase {phrase[:200]!r} has more than {MAX_CHARACTERS:,} characters. "
                "Shorten it, or have it cut with --truncate."
            )
        ids = self.token_ids(text[:MAX_CHARACTERS])
        if len(ids) <= 2:
            raise UserError(f"The phrase {phrase!r} is empty.")
        if len(ids) <= self.max_tokens:
            return ids, False
        if not self.truncate:
            raise UserError(
                f"The phrase {phrase[:200]!r} has {len(ids) - 2} tokens, and {self.title} reads "
                f"{self.max_tokens - 2}. Shorten it, or have it cut with --truncate."
            )
        return [*ids[: self.max_tokens - 1], ids[-1]], True

    def check_phrases(self, phrases: Iterable[str]) -> int:
        return sum(self.tokenize(phrase)[1] for phrase in phrases)

    def normalize(self, squashed: Sequence[Tensor]) -> Tensor:
        pixels = torch.stack(list(squashed)).to(next(self.parameters()).device).float()
        return ((pixels / 255 - pixels.new_tensor(MEAN)) / pixels.new_tensor(STD)).permute(0, 3, 1, 2)

    def transforms(self) -> list[Callable[[dict], dict]]:
        return [partial(_add_pixels, self.side, self.resample)]

    def describe(self) -> dict[str, Any]:
        origin = "random weights" if self.weights == RANDOM else self.weights and Path(self.weights).name
        label = f"{self.title} ({origin})" if origin else self.title
        return dict(model=label + LABEL * self.parse, weights=fingerprint(self), layer=self.layer)

    def test_step(self, batch: dict[str, list]) -> list[dict[str, Any]]:
        return self.answer(
            self.ground(batch["pixels"], [photo.phrases for photo in batch["photo"]], self.parse)
        )

    def ground(
        self, squashed: Sequence[Tensor], phrases: Sequence[Sequence[str]], parse: bool
    ) -> list[Tensor]:
        """For each image, the grids (P, side, side) of its phrases."""
        if not parse:
            return self.gradcam(squashed, phrases)
        return ground_parsed(partial(self.gradcam, squashed), phrases)

    def answer(self, grids: list[Tensor]) -> list[dict[str, Any]]:
        return [dict(grids=each, heatmaps=to_heatmaps(each, self.side, self.upsampling)) for each in grids]
