"""The shipped configs, installed as `image_mask.configs`."""
