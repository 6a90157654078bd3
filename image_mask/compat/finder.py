"""mmengine looks for `mmcv._ext` with `pkgutil.find_loader`, which Python 3.14 dropped."""

from importlib.util import find_spec
from types import SimpleNamespace

import wrapt


def install() -> None:
    # That module uses nothing else of pkgutil's, and only asks whether the answer is None.
    wrapt.register_post_import_hook(
        lambda module: setattr(module, "pkgutil", SimpleNamespace(find_loader=find_spec)),
        "mmengine.utils.dl_utils.misc",
    )
