"""Which names a model is asked for."""

from collections.abc import Sequence

from image_mask.errors import UserError


def wanted_names(
    trained: Sequence[str] | None, classes: Sequence[str] | None, text: str | None = None
) -> tuple[str, ...]:
    """The caller's names, each once and in the caller's order, or else the trained ones."""
    if text is not None:
        if classes is not None:
            raise UserError("Give classes or text, not both.")
        classes = [text]
    if classes is None:
        if not trained:
            raise UserError("This model has no classes of its own. Say what to find, with classes or text.")
        return tuple(trained)
    names = [classes] if isinstance(classes, str) else list(classes)
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise UserError(f"Cannot look for {names!r}: give at least one name, and only names with some text.")
    return tuple(dict.fromkeys(names))


def prompt_for(names: Sequence[str], trained: Sequence[str] | None) -> tuple[str, ...]:
    """What to ask the model, so that neither the choice of trained classes nor their order moves a score.

    Names meet in the model's attention, so a subset is asked for by the whole trained list. Other lists
    are sorted, as their order would decide where a long one is split.
    """
    return tuple(trained if trained and set(names).issubset(trained) else sorted(names))
