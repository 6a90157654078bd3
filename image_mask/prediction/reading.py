"""Prepares images on several threads, a few dozen at a time."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice

import torch

from image_mask.data.loading import ImageError
from image_mask.prediction.inputs import Source, path_of
from image_mask.prediction.preprocessing import Prepared

MAX_THREADS = 8  # each may hold a photo at full size

Outcome = Prepared | ImageError


def read_in_groups(
    images: Iterator[Source], prepare: Callable[[Source], Prepared], count: int, read_ahead: bool
) -> Iterator[list[Outcome]]:
    """Lists of up to `count` outcomes, in the order of `images`.

    Args:
        read_ahead: Prepare the next list while the caller works on this one. That suits a GPU. On a CPU
            the model's threads meet at every operation, so all of them wait for one that lost its core.
    """

    def attempt(image: Source) -> Outcome:
        try:
            return prepare(image)
        except ImageError as error:
            return error

    def start(image: Source) -> Future[Outcome]:
        future = pool.submit(attempt, image)
        if path_of(image) is None:  # The caller may refill this buffer, or close this image, for the next.
            wait([future])
        return future

    def start_group() -> list[Future[Outcome]]:
        return [start(image) for image in islice(images, count)]

    with ThreadPoolExecutor(min(torch.get_num_threads(), MAX_THREADS)) as pool:
        group = start_group()
        while group:
            ahead = start_group() if read_ahead else []
            wait(group)  # at once: a thread that woke for each image would compete with the readers
            yield [future.result() for future in group]
            group = ahead or start_group()
