"""Tables that depend on sizes alone. A GPU takes longer to launch their many small steps than to run them."""

import functools
from collections.abc import Callable

import torch


def keep_last[T](count: int) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Keeps a function's results, which callers must not change. A tracer or compiler sees every call."""

    def decorate(make: Callable[..., T]) -> Callable[..., T]:
        # Not in inference mode, as training may use the tables later.
        once = functools.lru_cache(count)(torch.inference_mode(False)(make))

        @functools.wraps(make)
        def get(*args: object) -> T:
            return (make if torch.jit.is_tracing() or torch.compiler.is_compiling() else once)(*args)

        vars(get)["cache_clear"] = once.cache_clear
        return get

    return decorate
