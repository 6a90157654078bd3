"""The small detector for few labels: varied scales and colours, light masks, and a moving average.

docs/results.md has what each part gains.
"""

_base_ = "gdino_mini_baseline.py"

model = dict(
    type="MaskedDetector",
    detector="FastGroundingDINO",
    masking=dict(
        method=dict(type="ThresholdMask", gamma=0.25),
        ratios=(0.1, 0.1, 0.15, 0.2),
        where="stages",
        probability=0.5,
    ),
)

train_pipeline = [
    dict(type="LoadPhoto", at_least=448),
    dict(type="LoadAnnotations"),
    dict(type="Resize", scale=(320, 320), keep_ratio=True),
    dict(type="Zoom", spread=0.3),
    dict(type="ScaleHSV", gains=(0.015, 0.3, 0.2)),
    dict(type="RandomFlip", prob=0.5),
    dict(type="FilterAnnotations", min_gt_bbox_wh=(3, 3), keep_empty=False),
    dict(type="SamplePrompt"),
    _base_.pack_for_training,
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))

train_steps = dict(least=1200, most=1200)
optim_wrapper = dict(
    optimizer=dict(lr=1e-3), paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.6)))
)
# The average does the settling, so the rate stays high.
custom_hooks = [dict(type="KeepMovingAverage", ema_type="ExponentialMovingAverage", momentum=0.01)]
_base_.param_scheduler[1].eta_min_ratio = 0.4
