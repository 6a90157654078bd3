"""Data folders, images and the scene generator. Only `dataset` and `transforms` need mmdet."""
