"""Multi-scale deformable attention (Zhu et al., Deformable DETR), with kernels for CPUs and GPUs."""

from image_mask.ops.deformable.functional import attend, deformable_attention, deformable_attention_backward

__all__ = ["attend", "deformable_attention", "deformable_attention_backward"]
