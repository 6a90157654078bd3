"""`make demo`: IMAGE (RG) on small generated scenes, in a few minutes."""

_base_ = "gdino_mini_image_rg.py"

model = dict(num_queries=50, num_denoising=20)
_base_.train_dataloader.dataset.pipeline[2].scale = (192, 192)
_base_.val_dataloader.dataset.pipeline[1].scale = (192, 192)
_base_.test_dataloader.dataset.pipeline[1].scale = (192, 192)
train_steps = dict(most=600)
validations = 1
default_hooks = dict(logger=dict(interval=50))
