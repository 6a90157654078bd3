"""Detectors and their parts, registered with mmdet by `image_mask.registration`."""
