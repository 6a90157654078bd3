"""Package layout. Metadata and dependencies are in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    # The configs stay at the top of the repository, and install inside the package.
    packages=[*find_packages(include=["image_mask*"]), "image_mask.configs"],
    package_dir={"image_mask": "image_mask", "image_mask.configs": "configs"},
    package_data={"image_mask": ["py.typed"], "image_mask.configs": ["*/*.py"]},
)
