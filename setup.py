"""Package layout. Metadata and dependencies are in pyproject.toml."""

from setuptools import find_packages, setup

setup(
    # The configs stay at the top of the repository, and install inside the package.
    packages=[*find_packages(include=["image_mask*", "arp*"]), "image_mask.configs"],
    package_dir={"image_mask": "image_mask", "image_mask.configs": "configs", "arp": "arp"},
    package_data={"": ["py.typed", "*.html"], "image_mask.configs": ["*/*.py"]},
)
