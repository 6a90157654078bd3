"""Lets mmdet's registries find our parts as they find their own: by an import at the first look-up."""

from types import ModuleType

import wrapt


def add_location(location: str) -> None:
    def add(registries: ModuleType) -> None:
        for registry in vars(registries).values():
            if getattr(registry, "scope", None) == "mmdet":
                # mmengine takes locations only in a registry's constructor.
                registry._locations = [*registry._locations, location]
                registry._imported = False

    wrapt.register_post_import_hook(add, "mmdet.registry")
