"""The feature enhancer: each layer fuses image and text, then refines each by itself."""

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from image_mask.models.gdino.fusion import Fusion
from image_mask.models.gdino.layers import Attention, DeformableAttention, FeedForward, norms, sine_embedding
from image_mask.models.gdino.pyramid import Pyramid
from image_mask.models.gdino.text import Prompts


class ImageLayer(nn.Module):
    def __init__(self, channels: int, hidden: int, heads: int, levels: int) -> None:
        super().__init__()
        self.self_attn = DeformableAttention(channels, heads, levels)
        self.ffn = FeedForward(channels, hidden)
        self.norms = norms(2, channels)

    def forward(self, x: Tensor, pyramid: Pyramid, reference: Tensor) -> Tensor:
        seen = self.self_attn(x + pyramid.positions, x, pyramid.valid, pyramid.shapes, reference)
        x = self.norms[0](x + seen)
        return self.norms[1](x + self.ffn(x))


class TextLayer(nn.Module):
    def __init__(self, channels: int, hidden: int, heads: int) -> None:
        super().__init__()
        self.self_attn = Attention(channels, heads)
        self.ffn = FeedForward(channels, hidden)
        self.norms = norms(2, channels)

    def forward(self, x: Tensor, positions: Tensor, same_phrase: Tensor) -> Tensor:
        placed = x + positions
        x = self.norms[0](x + self.self_attn(placed, placed, x, same_phrase[:, None]))
        return self.norms[1](x + self.ffn(x))


class Encoder(nn.Module):
    """As published, the text and fusion layers have half the image layers' heads and hidden channels.

    Args:
        fusion_dropout: Dropout on the fusion layers' attention weights.
        with_cp: Recompute each layer in the backward pass, which trades time for memory.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        levels: int,
        num_layers: int = 6,
        ffn_channels: int = 2048,
        fusion_dropout: float = 0.1,
        with_cp: bool = False,
    ) -> None:
        super().__init__()
        self.with_cp = with_cp
        depth, halved = range(num_layers), (channels, ffn_channels // 2, heads // 2)
        self.layers = nn.ModuleList(ImageLayer(channels, ffn_channels, heads, levels) for _ in depth)
        self.text_layers = nn.ModuleList(TextLayer(*halved) for _ in depth)
        self.fusion_layers = nn.ModuleList(Fusion(*halved, fusion_dropout) for _ in depth)

    def forward(
        self, image: Tensor, text: Tensor, pyramid: Pyramid, prompts: Prompts
    ) -> tuple[Tensor, Tensor]:
        """Image tokens (B, N, C) and text tokens (B, T, C), enhanced."""
        reference = pyramid.on_levels(pyramid.anchors[..., :2])
        text_positions = sine_embedding(prompts.positions, text.shape[-1])

        def run_layer(index: int, image: Tensor, text: Tensor) -> tuple[Tensor, Tensor]:
            image, text = self.fusion_layers[index](image, text, pyramid.valid, prompts.valid)
            text = self.text_layers[index](text, text_positions, prompts.same_phrase)
            return self.layers[index](image, pyramid, reference), text

        for index in range(len(self.layers)):
            if self.with_cp and self.training:
                image, text = checkpoint(run_layer, index, image, text, use_reentrant=False)
            else:
                image, text = run_layer(index, image, text)
        return image, text
