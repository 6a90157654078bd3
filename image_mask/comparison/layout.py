"""The parts of a comparison, and where each keeps its results. A folder's name ends in its inputs' digest."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from image_mask.formats import HISTORY, METRICS, Format

if TYPE_CHECKING:
    from mmengine.config import Config

AP, AP50 = "coco/bbox_mAP", "coco/bbox_mAP_50"
HISTORY_FILE = "history.json"
LOG_FILE = "output.log"
ERROR_FILE = "error.txt"
SCORES_FOLDER = "scores"


def read_record(kind: Format, path: Path) -> dict[str, Any] | None:
    """None for a file that is missing or damaged, so that it is made again."""
    try:
        return kind.read(path)
    except OSError, ValueError:
        return None


def read_history(directory: Path) -> dict[str, Any]:
    return read_record(HISTORY, directory / HISTORY_FILE) or {"start": None, "code": [], "curve": []}


@dataclass(frozen=True)
class Amount:
    """How much of the training split a run gets. With neither field, all of it."""

    shots: int | None = None
    fraction: float | None = None

    def __str__(self) -> str:
        if self.shots:
            return f"{self.shots}-shot"
        return f"{100 * self.fraction:g}%" if self.fraction else "all"


@dataclass(frozen=True)
class Scoring:
    """Images and classes on which every model is scored.

    Args:
        name: Such as `plain` or `covered-0.3`.
        title: The same for a reader.
        images: The digest of the split.
        classes: The names in the prompt. Boxes of other classes do not count.
        cover: The share of each object that is hidden.
        forgetting: Whether the starting model is scored too.
    """

    name: str
    title: str
    root: Path
    split: str
    images: str
    classes: tuple[str, ...]
    cover: float | None = None
    forgetting: bool = False


@dataclass(frozen=True, eq=False)
class Job:
    """One process's work: to train a config and score it, or without a `seed` to score its starting model.

    Args:
        label: The config's name in the report.
        scorings: Each with the folder for its result.
        subset: What `subset.json` says of the training images, if they were drawn.
    """

    label: str
    cfg: Config
    directory: Path
    scorings: dict[Scoring, Path]
    amount: Amount | None = None
    seed: int | None = None
    epochs: int | None = None
    subset: dict[str, Any] | None = None

    def __str__(self) -> str:
        if self.seed is None:
            return f"{self.label}, before training"
        return f"{self.label}, {self.amount}, seed {self.seed}"

    def metrics(self, scoring: Scoring) -> dict[str, float] | None:
        found = read_record(METRICS, self.scorings[scoring] / "metrics.json")
        return found if found and {AP, AP50} <= found.keys() else None

    def unscored(self) -> list[Scoring]:
        return [scoring for scoring in self.scorings if self.metrics(scoring) is None]
