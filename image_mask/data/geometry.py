"""The areas of single boxes, without the cost of an array."""

Box = tuple[float, float, float, float]  # x1, y1, x2, y2


def area(box: Box) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def shared_area(a: Box, b: Box) -> float:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def overlap(a: Box, b: Box) -> float:
    """The share of the smaller box that the other covers."""
    return shared_area(a, b) / min(area(a), area(b))
