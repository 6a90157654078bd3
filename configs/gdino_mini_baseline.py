"""A Grounding DINO that trains in minutes on two CPU cores: ResNet-18, a frozen MiniLM, three layers."""

_base_ = "_base_/gdino.py"

model = dict(
    backbone=dict(type="TimmBackbone", model_name="resnet18.a1_in1k", out_indices=(2, 3, 4), frozen_stages=1),
    neck=dict(in_channels=[128, 256, 512]),
    language_model=dict(name="sentence-transformers/all-MiniLM-L6-v2", frozen=True),
    encoder=dict(num_layers=1, ffn_channels=512, fusion_dropout=0.0),
    decoder=dict(num_layers=2, ffn_channels=512),
    num_queries=100,
    num_denoising=50,
    max_per_img=100,
    train_all_proposals=True,
)

train_pipeline = [
    dict(type="LoadPhoto", at_least=320),
    dict(type="LoadAnnotations"),
    dict(type="Resize", scale=(320, 320), keep_ratio=True),
    dict(type="RandomFlip", prob=0.5),
    dict(type="SamplePrompt"),
    _base_.pack_for_training,
]
test_pipeline = [
    dict(type="LoadPhoto", at_least=320),
    dict(type="Resize", scale=(320, 320), keep_ratio=True),
    _base_.pack_for_scoring,
]
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=train_pipeline))
val_dataloader = test_dataloader = dict(dataset=dict(pipeline=test_pipeline))

# 100 epochs, or as many as keep the run within these steps, unless --epochs is given.
train_cfg = dict(type="EpochBasedTrainLoop", max_epochs=100)
train_steps = dict(least=300, most=600)
validations = 4
optim_wrapper = dict(
    optimizer=dict(lr=5e-4),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.4), masking=dict(lr_mult=3))),
)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.1, by_epoch=False, end=30),
    dict(type="CosineAnnealingLR", eta_min_ratio=0.02, by_epoch=False),
]
