"""What every grounding evaluation shares. --data DIR holds annotations/ and images/."""

custom_imports = dict(imports=["arp"])
default_scope = "mmdet"
runner_type = "GroundingRunner"
randomness = dict(seed=0)
env_cfg = dict(mp_cfg=dict(mp_start_method="fork", opencv_num_threads=0), dist_cfg=dict(backend="nccl"))

test_dataloader = dict(
    batch_size=4,
    sampler=dict(type="DefaultSampler", shuffle=False, round_up=False),
    dataset=dict(type="GroundingDataset", data_root="data/arp", annotations="annotations", images="images"),
)
test_cfg = dict(type="TestLoop")
test_evaluator = dict(type="GroundingMetric")
custom_hooks = [dict(type="WriteMetrics")]
default_hooks = dict(logger=dict(type="LoggerHook", interval=10), checkpoint=None)
visualizer = dict(type="Visualizer", vis_backends=[])
