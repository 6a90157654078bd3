"""Opens annotation files, and says where one is wrong."""

import codecs
import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from xml.etree.ElementTree import ParseError

import ijson

from image_mask.errors import UserError

SYNTAX_ERRORS = (
    ijson.JSONError,
    json.JSONDecodeError,
    pickle.UnpicklingError,
    EOFError,
    ParseError,
    UnicodeError,
)


@contextmanager
def reading(path: Path) -> Iterator[SimpleNamespace]:
    """Turns what a malformed record raises into a message. The caller keeps `.record` up to date."""
    at = SimpleNamespace(record=None)
    try:
        yield at
    except OSError as error:
        raise UserError(f"{path}: cannot be read ({error.strerror})") from None
    except SYNTAX_ERRORS as error:
        cause = str(error).splitlines()[0]
        raise UserError(f"{path}: cannot be parsed ({cause})") from None
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        where = "" if at.record is None else f" record {at.record}:"
        raise UserError(f"{path}:{where} {error}{' is missing' * isinstance(error, KeyError)}") from None


def json_items(path: Path, keyed: bool = False) -> Iterator[Any]:
    """A JSON list's items, or an object's pairs, one at a time: Visual Genome's files are up to 750 MB."""
    with path.open("rb") as file:
        file.seek(len(codecs.BOM_UTF8) * file.peek().startswith(codecs.BOM_UTF8))
        if file.peek().lstrip()[:1] == (b"[" if keyed else b"{"):
            raise ValueError(f"is not a JSON {'object' if keyed else 'list'}")
        yield from (
            ijson.kvitems(file, "", use_float=True) if keyed else ijson.items(file, "item", use_float=True)
        )


class _PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module in ("builtins", "__builtin__") and name == "set":
            return set
        raise pickle.UnpicklingError(f"it names {module}.{name}, which could run code")


def read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        return _PlainData(file).load()
