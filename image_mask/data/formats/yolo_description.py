"""Reads what a YOLO folder says about itself: a data.yaml, or else a plain list of class names."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from image_mask.data.formats.fields import class_name, numbered_lines, text, whole_number
from image_mask.data.formats.layout import files_near
from image_mask.data.records import SPLIT_WORDS, Problem

USUAL_YAML_NAMES = ("data", "dataset")
NAME_LIST = re.compile(r"classes\.txt|.*\.names|_darknet\.labels", re.IGNORECASE)
NULLS = ("", "~", "null", "None")


@dataclass
class Description:
    file: Path
    names: dict[int, str]
    base: str = ""  # the YAML file's `path`
    sources: dict[str, list[str]] = field(default_factory=dict)  # each split's folders or image lists
    has_keypoints: bool = False


def find_description(root: Path, faults: list[Problem]) -> Description | None:
    files = files_near(root, (".yaml", ".yml"))
    usual = [path for path in files if path.stem.lower() in USUAL_YAML_NAMES]
    found = _read_yamls(usual, faults) or _read_yamls([path for path in files if path not in usual], faults)
    if not found and not faults:
        files = files_near(root, (".txt", ".names", ".labels"))
        found = [_read_name_list(path, faults) for path in files if NAME_LIST.fullmatch(path.name)]
    for other in found[1:]:
        if (other.names, other.sources) != (found[0].names, found[0].sources):
            faults.append(Problem(other.file, "", f"disagrees with {found[0].file}; keep one of them"))
    return found[0] if found and not faults else None


def _read_yamls(paths: list[Path], faults: list[Problem]) -> list[Description]:
    found = []
    for path in paths:
        source = path.read_bytes()
        try:
            # BaseLoader builds only strings, lists and dicts, so the classes `no` and `010` stay as typed.
            content = yaml.load(source, Loader=yaml.BaseLoader)
            if isinstance(content, dict) and "names" in content:
                found.append(_describe(path, content))
        except (yaml.YAMLError, RecursionError) as error:
            if b"names" in source:  # other YAML, such as a tool's settings, may be anything
                faults.append(Problem(path, "", f"cannot be read as YAML ({' '.join(str(error).split())})"))
        except ValueError as error:
            faults.append(Problem(path, "", str(error)))
    return found


def _describe(path: Path, content: dict[str, Any]) -> Description:
    listed = content["names"]
    if not listed or not isinstance(listed, list | dict):
        raise ValueError("'names' is neither a list of class names nor a mapping from numbers to them")
    pairs = listed.items() if isinstance(listed, dict) else enumerate(listed)
    names = {whole_number(key, "a key of 'names'"): class_name(name, f"name {key}") for key, name in pairs}
    if content.get("nc", "") not in NULLS and whole_number(content["nc"], "'nc'") != len(names):
        raise ValueError(f"'nc' is {content['nc']}, but 'names' has {len(names)} classes")
    description = Description(path, dict(sorted(names.items())), has_keypoints="kpt_shape" in content)
    if content.get("path", "") not in NULLS:
        description.base = text(content["path"], "'path'")
    for key, value in content.items():
        # CVAT writes its subsets' own names, such as `Train` and `Validation`.
        if (split := SPLIT_WORDS.get(key.lower())) and value not in NULLS:
            entries = value if isinstance(value, list) else [value]
            description.sources.setdefault(split, []).extend(text(entry, f"'{key}'") for entry in entries)
    return description


def _read_name_list(path: Path, faults: list[Problem]) -> Description:
    lines = numbered_lines(path, faults)
    if lines and lines[-1][0] != f"line {len(lines)}":
        faults.append(Problem(path, "", "has blank lines before its last name, so the numbers are unclear"))
    return Description(path, dict(enumerate(class_name(name, record) for record, name in lines)))
