"""The annotation formats. `coco`, `odvg`, `yolo` and `voc` each offer `read(root) -> Listing`."""
