"""The detector: backbone, neck, text encoder, feature enhancer, query selection and decoder."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.detectors import BaseDetector
from mmdet.models.layers import CdnQueryGenerator
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmdet.structures.bbox import bbox_cxcywh_to_xyxy
from mmengine.structures import InstanceData
from torch import Tensor, nn

from image_mask.models.gdino.criterion import denoising_pairs, gather_targets, matched_losses, set_losses
from image_mask.models.gdino.decoder import Decoder, Memory
from image_mask.models.gdino.encoder import Encoder
from image_mask.models.gdino.head import Head
from image_mask.models.gdino.layers import DeformableAttention, run_mlp
from image_mask.models.gdino.pyramid import describe_pyramid
from image_mask.models.gdino.text import Prompts, TextEncoder
from image_mask.models.shapes import at_most, pixel_scale

Config = dict[str, Any]
Samples = list[DetDataSample]


class DenoisingQueries(CdnQueryGenerator):
    def generate_dn_label_query(self, gt_labels: Tensor, num_groups: int) -> Tensor:
        # A label is a place in a shuffled prompt, which may hold more names than the table has rows.
        return super().generate_dn_label_query(gt_labels % self.num_classes, num_groups)


@MODELS.register_module()
class FastGroundingDINO(BaseDetector):
    """Grounding DINO. Each sample's `text` is its sequence of class names, which its labels index.

    The defaults are the published model's. `language_model`, `encoder`, `decoder` and `bbox_head` hold the
    arguments of `TextEncoder`, `Encoder`, `Decoder` and `Head`.

    Args:
        num_denoising: About how many true boxes are moved to make denoising queries, two from each.
        denoising_labels: Rows of the denoising queries' embedding.
        max_per_img: Detections kept for each image.
        train_all_proposals: Match the true boxes among all image tokens, as Deformable DETR does. mmdet
            matches among the chosen ones, so a level or a region that starts out unchosen is slow to learn.
    """

    def __init__(
        self,
        backbone: Config,
        neck: Config,
        language_model: Config,
        encoder: Config | None = None,
        decoder: Config | None = None,
        bbox_head: Config | None = None,
        channels: int = 256,
        num_heads: int = 8,
        num_queries: int = 900,
        num_denoising: int = 100,
        denoising_labels: int = 80,
        max_per_img: int = 300,
        train_all_proposals: bool = False,
        data_preprocessor: Config | None = None,
        init_cfg: Config | None = None,
    ) -> None:
        super().__init__(data_preprocessor, init_cfg)
        self.max_per_img, self.train_all_proposals = max_per_img, train_all_proposals
        levels = neck["num_outs"]
        self.backbone, self.neck = MODELS.build(backbone), MODELS.build(neck)
        self.language_model = TextEncoder(**language_model)
        self.text_feat_map = nn.Linear(self.language_model.width, channels)
        self.level_embed = nn.Parameter(torch.randn(levels, channels))
        self.encoder = Encoder(channels, num_heads, levels, **encoder or {})
        self.memory_trans_fc, self.memory_trans_norm = nn.Linear(channels, channels), nn.LayerNorm(channels)
        self.query_embedding = nn.Embedding(num_queries, channels)
        self.decoder = Decoder(channels, num_heads, levels, **decoder or {})
        self.bbox_head = Head(channels, len(self.decoder.layers) + 1, **bbox_head or {})
        self.dn_query_generator = DenoisingQueries(
            denoising_labels, channels, num_queries, group_cfg=dict(num_dn_queries=num_denoising)
        )

    def init_weights(self) -> None:
        for part in (
            self.encoder,
            self.decoder,
            self.text_feat_map,
            self.memory_trans_fc,
            self.query_embedding,
        ):
            for parameter in part.parameters():
                if parameter.dim() > 1:
                    nn.init.xavier_uniform_(parameter)
        nn.init.zeros_(self.text_feat_map.bias)
        for module in self.modules():
            if isinstance(module, DeformableAttention):
                module.init_weights()
        super().init_weights()

    def extract_feat(self, batch_inputs: Tensor) -> tuple[Tensor, ...]:
        return self.neck(self.backbone(batch_inputs))

    def encode(self, maps: Sequence[Tensor], samples: Samples, prompts: Prompts) -> Memory:
        shapes = [(level.shape[2], level.shape[3]) for level in maps]
        sizes, padded = [sample.img_shape[:2] for sample in samples], tuple(samples[0].batch_input_shape)
        pyramid = describe_pyramid(shapes, sizes, padded, self.level_embed)
        image = torch.cat([level.permute(0, 2, 3, 1).flatten(1, 2) for level in maps], 1)
        text = run_mlp(prompts.features, self.text_feat_map)
        # Residuals and norms stay fp32 under autocast. In bf16, a CPU gets LayerNorm's gradients wrong.
        image, text = self.encoder(image.float(), text.float(), pyramid, prompts)
        return Memory(image, pyramid, text, prompts.valid)

    def propose(self, memory: Memory) -> tuple[Tensor, Tensor, Tensor]:
        """Queries (B, Q, C), with the logits and boxes of the image tokens that best match the text.

        Q is smaller than `num_queries` for an image with fewer tokens. If all proposals are being trained,
        the other tokens' logits and boxes follow those Q.
        """
        anchors = memory.pyramid.anchors
        usable = ((anchors > 0.01) & (anchors < 0.99)).all(-1, keepdim=True)  # padding lies beyond 1
        tokens = self.memory_trans_norm(run_mlp(memory.image * usable, self.memory_trans_fc).float())
        with torch.no_grad():
            logits = self.bbox_head.classify(-1, tokens, memory.text)
            best = logits.masked_fill_(~memory.text_valid[:, None], -torch.inf).amax(-1)
            count = at_most(best.shape[1], self.query_embedding.num_embeddings)
            kept = best.shape[1] if self.training and self.train_all_proposals else count
            chosen = best.topk(kept).indices[..., None]
        tokens = tokens.take_along_dim(chosen, 1)
        starts = anchors.logit().masked_fill(~usable, torch.inf).take_along_dim(chosen, 1)
        queries = self.query_embedding.weight[:count].expand(len(tokens), -1, -1)
        boxes = (starts + self.bbox_head.step(-1, tokens)).sigmoid()
        return queries, self.bbox_head.classify(-1, tokens, memory.text), boxes

    def loss(self, batch_inputs: Tensor, batch_data_samples: Samples) -> dict[str, Tensor]:
        samples = batch_data_samples
        for sample in samples:
            if (count := len(sample.gt_instances)) > self.query_embedding.num_embeddings:
                warnings.warn(
                    f"{sample.get('img_path')} has {count} boxes, more than the model can find in one image. "
                    "Raise model.num_queries and model.max_per_img.",
                    stacklevel=1,
                )
        prompts = self.language_model([sample.text for sample in samples])
        memory = self.encode(self.extract_feat(batch_inputs), samples, prompts)
        queries, proposal_logits, proposals = self.propose(memory)
        noisy_queries, noisy_boxes, blocked, denoising = self.dn_query_generator(samples)
        starts = torch.cat([noisy_boxes.sigmoid(), proposals[:, : queries.shape[1]].detach()], 1)
        queries = torch.cat([noisy_queries, queries], 1)
        allowed = ~blocked[: queries.shape[1], : queries.shape[1]]
        outputs = self.decoder(queries, starts, memory, self.bbox_head, allowed)

        targets, noisy = gather_targets(samples, prompts), noisy_queries.shape[1]
        logits, boxes = (torch.stack(each, 1) for each in zip(*outputs, strict=True))  # (B, S, Q, T or 4)
        with torch.autocast(logits.device.type, enabled=False):
            pairs = denoising_pairs(logits[:, :, :noisy], targets, denoising["num_denoising_groups"])
            denoised = set_losses(logits[:, :, :noisy], boxes[:, :, :noisy], targets, pairs)
            decoded = matched_losses(logits[:, :, noisy:], boxes[:, :, noisy:], targets)
            proposed = matched_losses(proposal_logits[:, None], proposals[:, None], targets)
        losses = {name: value + proposed[name] for name, value in decoded.items()}
        return losses | {f"dn_{name}": value for name, value in denoised.items()}

    def _forward(self, batch_inputs: Tensor, batch_data_samples: Samples) -> tuple[Tensor, Tensor]:
        """Token logits (B, Q, T) and cxcywh boxes (B, Q, 4) in shares of each image."""
        prompts = self.language_model([sample.text for sample in batch_data_samples])
        return self.detect(self.extract_feat(batch_inputs), batch_data_samples, prompts)

    def detect(self, maps: Sequence[Tensor], samples: Samples, prompts: Prompts) -> tuple[Tensor, Tensor]:
        memory = self.encode(maps, samples, prompts)
        queries, _, proposals = self.propose(memory)
        return self.decoder(queries, proposals[:, : queries.shape[1]], memory, self.bbox_head)[-1]

    def predict(self, batch_inputs: Tensor, batch_data_samples: Samples, rescale: bool = True) -> Samples:
        """Set each sample's `pred_instances`. A long class list takes several prompts, on the same maps."""
        samples, maps = batch_data_samples, self.extract_feat(batch_inputs)
        parts = [self.language_model.split(sample.text) for sample in samples]
        found: list[list[InstanceData]] = [[] for _ in samples]
        for turn in range(max(map(len, parts))):
            active = [image for image, each in enumerate(parts) if turn < len(each)]
            prompts = self.language_model([[samples[i].text[j] for j in parts[i][turn]] for i in active])
            levels = maps if len(active) == len(samples) else [level[active] for level in maps]
            outputs = self.detect(levels, [samples[image] for image in active], prompts)
            for image, *output in zip(active, *outputs, prompts.labels, strict=True):
                found[image].append(self._best_pairs(parts[image][turn], *output))
        for sample, each in zip(samples, found, strict=True):
            merged = InstanceData.cat(each)
            best = merged[merged.scores.argsort(descending=True, stable=True)[: self.max_per_img]]
            best.bboxes = bbox_cxcywh_to_xyxy(best.bboxes).clamp(0, 1) * pixel_scale(sample, best.bboxes)
            if rescale:
                best.bboxes /= best.bboxes.new_tensor(sample.scale_factor).repeat(2)
            sample.pred_instances = best
        return samples

    def _best_pairs(
        self, classes: range, logits: Tensor, boxes: Tensor, token_labels: Tensor
    ) -> InstanceData:
        """The best pairs of query and class, where a class scores the mean over its tokens."""
        spells = (token_labels[:, None] == torch.arange(len(classes), device=logits.device)).float()
        with torch.autocast(logits.device.type, enabled=False):
            scores = (logits.sigmoid() @ (spells / spells.sum(0))).flatten()  # (Q x classes,)
        scores, index = scores.topk(min(self.max_per_img, len(scores)))
        labels = classes.start + index % len(classes)
        return InstanceData(bboxes=boxes[index // len(classes)], scores=scores, labels=labels)
