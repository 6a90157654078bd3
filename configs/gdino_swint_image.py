"""IMAGE: threshold masking after each of Swin-T's four stages."""

_base_ = "gdino_swint_baseline.py"

model = dict(
    type="MaskedDetector",
    detector="FastGroundingDINO",
    masking=dict(method=dict(type="ThresholdMask"), ratios=(0.2, 0.3, 0.4, 0.5), where="stages"),
)
