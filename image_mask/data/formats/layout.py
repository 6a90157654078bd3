"""Where a data folder keeps its files, and which split each belongs to."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

from image_mask.data.records import SPLITS, ListedImage, Problem, split_named_in
from image_mask.errors import UserError

# macOS leaves a `._photo.xml` beside each file that it copies or zips.
HIDDEN = (".", "__MACOSX")
NAMES_PROBED = 50


def _entries(folder: Path) -> list[os.DirEntry]:
    if not folder.is_dir():
        return []
    with os.scandir(folder) as entries:
        return sorted((each for each in entries if not each.name.startswith(HIDDEN)), key=lambda e: e.name)


def subfolders(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _entries(folder) if entry.is_dir()]


def files_in(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The visible files with one of the suffixes, in whichever letter case."""
    fitting = (entry for entry in _entries(folder) if os.path.splitext(entry.name)[1].lower() in suffixes)
    return [folder / entry.name for entry in fitting if not entry.is_dir()]


def files_near(root: Path, suffixes: Collection[str]) -> list[Path]:
    """Those in `root`, then those one level down."""
    return [path for folder in (root, *subfolders(root)) for path in files_in(folder, suffixes)]


def folders_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """`folder` and all below it. Links are followed, unless they lead back up."""
    real = folder.resolve()
    if not any(ancestor.is_relative_to(real) for ancestor in above):
        yield folder
        for child in subfolders(folder):
            yield from folders_under(child, (*above, real))


def split_of(root: Path, file: Path) -> str | None:
    return (split_named_in(file.parent.name) if file.parent != root else None) or split_named_in(file.stem)


def assign_splits(root: Path, paths: list[Path], kind: str, problems: list[Problem]) -> dict[str, Path]:
    """For formats with one file for each split."""
    files = {split: [path for path in paths if split_of(root, path) == split] for split in (*SPLITS, None)}
    if not files["train"]:
        files["train"] = files[None]
    if len(files["train"]) > 1:
        files["train"] = [path for path in files["train"] if "trainval" not in path.stem] or files["train"]
    for split in SPLITS:
        if len(files[split]) > 1:
            names = ", ".join(str(path.relative_to(root)) for path in files[split][:5])
            raise UserError(
                f"{root}: {len(files[split])} {kind} files could be the {split} split ({names}). "
                "Keep one for each split, with train, val or test in its name or in its folder's."
            )
    chosen = {split: files[split][0] for split in SPLITS if files[split]}
    unread = [path for path in paths if path not in chosen.values()]
    problems += [Problem(path, "", "not read, as its name gives no split of its own") for path in unread]
    return chosen


def locate_images(images: list[ListedImage], root: Path, file: Path, split: str) -> None:
    """Turns the file names that `file` gives into paths, all under one folder."""
    probes = [image.path for image in images[:: max(1, len(images) // NAMES_PROBED)]]

    def path_in(folder: Path, name: Path, bare: bool) -> Path:
        return folder / (name.name if bare else name)

    # Label Studio writes the paths of the machine that it ran on, of which only the last part holds.
    options = [(folder, bare) for bare in (False, True) for folder in _image_folders(root, file, split)]
    # The first with any of the images, not the one with most: splits often number their files alike.
    holding = (o for o in options if any(os.path.isfile(path_in(o[0], name, o[1])) for name in probes))
    folder, bare = next(holding, options[0])
    for image in images:
        image.path = path_in(folder, image.path, bare)


def _image_folders(root: Path, file: Path, split: str) -> list[Path]:
    """Where the file's images may be, the most particular places first."""
    subset = file.stem.removeprefix("instances_")
    places = [root / subset, root / "images" / subset]
    for folder in (*subfolders(root), *subfolders(root / "images")):
        if split_named_in(folder.name) == split:
            places += [folder, folder / "images", folder / "data"]
    places += [root / "images", file.parent, file.parent / "images", root]
    places += [folder for folder in subfolders(root) if split_named_in(folder.name) is None]
    return [place for place in places if place.is_dir()]
