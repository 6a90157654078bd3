"""From a model's attention to heatmaps, and from those to points, boxes and pictures."""
