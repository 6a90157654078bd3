custom_imports = dict(imports=["image_mask"])
default_scope = "mmdet"
randomness = dict(seed=0)
env_cfg = dict(mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0), dist_cfg=dict(backend="nccl"))

default_hooks = dict(
    logger=dict(type="LoggerHook", interval=10, ignore_last=False),
    # Two, as mmengine deletes the oldest before it writes the next.
    checkpoint=dict(type="CheckpointHook", interval=1, max_keep_ckpts=2),
)
log_processor = dict(window_size=10, num_digits=3, mean_pattern=".*(loss|time|grad_norm|auroc|masked).*")
visualizer = dict(type="Visualizer", vis_backends=[dict(type="LocalVisBackend")])

val_cfg = dict(type="ValLoop")
test_cfg = dict(type="TestLoop")
val_evaluator = dict(type="FolderCocoMetric", classwise=False)
test_evaluator = dict(type="FolderCocoMetric")
