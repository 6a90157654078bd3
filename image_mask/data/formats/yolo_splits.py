"""Finds the images of a YOLO folder's splits, though its paths may be those of another computer."""

import os
from functools import cached_property
from pathlib import Path, PureWindowsPath

from image_mask.data.formats.fields import numbered_lines
from image_mask.data.formats.layout import files_in, folders_under
from image_mask.data.formats.yolo_description import Description
from image_mask.data.loading import SUFFIXES
from image_mask.data.records import SPLIT_WORDS, SPLITS, Listing, Problem, split_named_in, split_named_last


class SplitFinder:
    def __init__(self, root: Path, description: Description, listing: Listing) -> None:
        self._root, self._description, self._listing = root, description, listing
        self._folders: dict[tuple[Path, str], Path | None] = {}
        self.images_by_folder = {folder: files_in(folder, SUFFIXES) for folder in folders_under(root)}

    def images(self, labelled_folders: set[Path]) -> dict[str, list[Path]]:
        """A split is what the description says; failing that, a list or folders with the split's name."""
        splits: dict[str, list[Path]] = {}
        lost = []
        for split in SPLITS:
            splits[split] = []
            for entry in self._description.sources.get(split, []):
                found = self._read_entry(entry, split)
                splits[split] += found
                lost += [] if found else [(split, entry)]
        for split in SPLITS:
            if not splits[split]:
                taken = {path for paths in splits.values() for path in paths}
                by_name = self._listed(split) or self._in_folders(split, labelled_folders)
                splits[split] = [path for path in by_name if path not in taken]
        if not splits["train"]:
            taken = {path for paths in splits.values() for path in paths}
            splits["train"] = [p for p in self._in_folders(None, labelled_folders) if p not in taken]
        for split, entry in lost:
            outcome = f"{len(splits[split])} images from elsewhere" if splits[split] else "none"
            cause = f"no images found at {entry}; the split has {outcome}"
            self._listing.problems.append(Problem(self._description.file, split, cause))
        return {split: self._once_each(paths, split) for split, paths in splits.items() if paths}

    def _once_each(self, paths: list[Path], split: str) -> list[Path]:
        seen: dict[Path, None] = {}
        for path in paths:
            if path in seen:
                self._listing.problems.append(Problem(path, "", f"is listed again in {split}; used once"))
            seen[path] = None
        return list(seen)

    def _read_entry(self, entry: str, split: str) -> list[Path]:
        place = self._resolve(self._description.file.parent, PureWindowsPath(self._description.base, entry))
        if place is None:
            return []
        if place.is_file():
            return self._read_list(place, split)
        known = self.images_by_folder
        return [path for sub in folders_under(place) for path in known.get(sub) or files_in(sub, SUFFIXES)]

    def _listed(self, split: str) -> list[Path]:
        lists = files_in(self._description.file.parent, (".txt",))
        own = [path for path in lists if SPLIT_WORDS.get(path.stem.lower()) == split]
        return self._read_list(own[0], split) if own else []

    def _in_folders(self, split: str | None, labelled_folders: set[Path]) -> list[Path]:
        folders = (folder for folder in self.images_by_folder if folder in labelled_folders)
        return [
            path for each in folders if self._split_of(each) == split for path in self.images_by_folder[each]
        ]

    def _split_of(self, folder: Path) -> str | None:
        return split_named_last(folder.relative_to(self._root).parts)

    def _read_list(self, file: Path, split: str) -> list[Path]:
        paths = []
        for record, line in numbered_lines(file, self._listing.faults):
            written, _, name = line.replace("\\", "/").rpartition("/")
            if (file, written) not in self._folders:
                self._folders[file, written] = self._resolve(file.parent, PureWindowsPath(written))
            folder = self._folders[file, written]
            if folder is not None and (written or os.path.isfile(folder / name)):
                paths.append(folder / name)
                continue
            fitting = [p for p in self._by_name.get(name, []) if self._split_of(p.parent) in (split, None)]
            if len(fitting) == 1:
                paths += fitting
            else:
                cause = f"{line} could be any of {len(fitting)} files" if fitting else f"no image {line}"
                self._listing.faults.append(Problem(file, record, cause))
        return paths

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        index: dict[str, list[Path]] = {}
        for paths in self.images_by_folder.values():
            for path in paths:
                index.setdefault(path.name, []).append(path)
        return index

    def _resolve(self, start: Path, written: PureWindowsPath) -> Path | None:
        """The longest end of `written` that exists in the data folder, or else `written` itself.

        In this order, so that a copied folder is read and not the original that its paths still name.
        """
        parts = written.parts[bool(written.anchor) :]
        # Cut down to `images`, a missing `valid/images` would be taken for another split's folder.
        shortest = 2 if len(parts) > 1 and split_named_in(parts[-2]) and not split_named_in(parts[-1]) else 1
        ends = [parts[cut:] for cut in range(len(parts) - shortest + 1) if ".." not in parts[cut:]]
        places = [base.joinpath(*end) for end in ends for base in (start, self._root)]
        return next((place for place in (*places, start / written.as_posix()) if os.path.exists(place)), None)
