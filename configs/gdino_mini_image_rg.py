"""IMAGE (RG): Gaussian radiance masking between the small detector's backbone and its neck."""

_base_ = "gdino_mini_baseline.py"

model = dict(
    type="MaskedDetector",
    detector="FastGroundingDINO",
    # The paper masks every image. In a run this short, the detector must also see whole ones.
    masking=dict(method=dict(type="RFGAM"), ratios=(0.3, 0.4, 0.5), where="neck", probability=0.5),
)
