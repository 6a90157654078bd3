"""What the code imports, what the package declares, and what `make test` pins must agree."""

import ast
import shlex
import sys
import tomllib
from functools import cache
from importlib import metadata

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from image_mask.cli import main
from image_mask.errors import UserError
from image_mask.prediction.extras import import_extra


@cache
def imported_by(package):
    """Top-level names, from imports at any depth."""
    names = set()
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names.add(node.module)
    return {name.partition(".")[0] for name in names}


def names_of(lines):
    return {canonicalize_name(Requirement(line).name) for line in lines}


@pytest.fixture(scope="module")
def project(repository):
    return tomllib.loads((repository / "pyproject.toml").read_text())["project"]


def test_image_mask_never_imports_arp(repository):
    assert "image_mask" in imported_by(repository / "arp")
    assert "arp" not in imported_by(repository / "image_mask")


def test_the_declared_dependencies_are_the_imported_ones(repository, project):
    modules = imported_by(repository / "image_mask") | imported_by(repository / "arp")
    # torch brings Triton, on the platforms that have it.
    modules -= {*sys.stdlib_module_names, "image_mask", "arp", "triton"}
    owners = metadata.packages_distributions()
    assert names_of(project["dependencies"]) == names_of(owners[module][0] for module in modules)


def test_all_that_make_test_installs_is_pinned_within_its_range(repository, project):
    pytest.importorskip("onnxruntime")
    lines = (repository / "constraints.txt").read_text().splitlines()
    pins = [Requirement(line) for line in lines if line and not line.startswith("#")]
    versions = {canonicalize_name(pin.name): str(pin.specifier).removeprefix("==") for pin in pins}
    declared = [project["dependencies"], *project["optional-dependencies"].values()]
    waiting = [Requirement(line) for lines in declared for line in lines if "image-mask" not in line]
    seen = set()
    while waiting:
        if (wanted := waiting.pop()) in seen:
            continue
        seen.add(wanted)
        assert wanted.specifier.contains(versions[canonicalize_name(wanted.name)], prereleases=True), wanted
        for each in map(Requirement, metadata.requires(wanted.name) or []):
            if not each.marker or any(each.marker.evaluate({"extra": e}) for e in ("", *wanted.extras)):
                waiting.append(each)


@pytest.mark.parametrize("module, extra", [("onnxruntime", "onnx"), ("supervision", "supervision")])
def test_a_missing_extra_gives_a_command_for_its_own_packages(project, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=f"Cannot import {module}") as caught:
        import_extra(module, extra)
    words = shlex.split(str(caught.value).splitlines()[-1])
    assert words[:4] == [sys.executable, "-m", "pip", "install"]
    assert names_of(words[4:]) == names_of(project["optional-dependencies"][extra])


def test_a_missing_extra_ends_a_command_in_two_lines(monkeypatch, tmp_path, capsys):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.setattr("image_mask.weights.open_model", lambda name: None)
    assert main(["export", "model.pth", "--format", "onnx", "--out", str(tmp_path / "model.onnx")]) == 1
    cause, command = capsys.readouterr().err.splitlines()
    assert cause.startswith("error: Cannot import onnx") and "pip install" in command


def test_the_command_names_the_module_when_image_mask_is_not_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    monkeypatch.setattr(metadata, "distributions", lambda name: [])
    with pytest.raises(UserError, match=r"pip install onnx$"):
        import_extra("onnx", "onnx")
