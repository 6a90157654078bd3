"""What every Grounding DINO config shares. The data is data/coco unless --data is given."""

_base_ = "runtime.py"

model = dict(
    type="FastGroundingDINO",
    data_preprocessor=dict(
        type="DetDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
    ),
    neck=dict(
        type="ChannelMapper",
        kernel_size=1,
        out_channels=256,
        act_cfg=None,
        bias=True,
        norm_cfg=dict(type="GN", num_groups=32),
        num_outs=4,
    ),
)

pack_for_training = dict(type="PackDetInputs", meta_keys=("img_path", "img_shape", "text"))
pack_for_scoring = dict(
    type="PackDetInputs",
    meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "text", "instances"),
)

train_dataloader = dict(
    sampler=dict(type="DefaultSampler", shuffle=True),
    batch_sampler=dict(type="AspectRatioBatchSampler"),
    dataset=dict(type="FolderDataset", data_root="data/coco", split="train"),
)
# One image at a time: padding to a batch's size would change the neck's group statistics, and so the score.
val_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="FolderDataset", data_root="data/coco", split="val", test_mode=True),
)
test_dataloader = dict(val_dataloader, dataset=dict(val_dataloader["dataset"], split="test"))

optim_wrapper = dict(
    type="OptimWrapper",
    constructor="GroupedConstructor",
    optimizer=dict(type="AdamW", weight_decay=1e-4, fused=True),
    clip_grad=dict(max_norm=0.1, foreach=True),
)
