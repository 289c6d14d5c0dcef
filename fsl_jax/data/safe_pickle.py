"""Loads pickles of arrays and plain containers, and runs nothing that a file names."""

import collections
import pickle
from pathlib import Path
from typing import Any

import numpy as np

from fsl_jax.data.text_files import require_no_web_page
from fsl_jax.errors import UserError


def load(path: Path) -> Any:
    """Python 2's strings come back as bytes, which arrays can share, but for the outer keys."""
    require_no_web_page(path)
    with path.open("rb") as stream:
        try:
            content = _Unpickler(stream, encoding="bytes").load()
        except _RefusedError as error:
            raise UserError(
                f"{path} was refused: it names {error}, and only plain arrays and containers "
                "are loaded. Get the file from its authors."
            ) from None
        except MemoryError:
            raise UserError(
                f"{path} does not fit in memory. Use a form with image files."
            ) from None
        except Exception as error:  # A damaged pickle can raise nearly anything.
            raise UserError(
                f"{path} is truncated or not a pickle ({error}). Download it again."
            ) from None
    return {text(k): v for k, v in content.items()} if isinstance(content, dict) else content


def text(value: object) -> str:
    return value.decode("latin1") if isinstance(value, bytes) else str(value)


class _RefusedError(Exception):
    pass


# NumPy's own constructors would let a file pass bytes off as pointers to objects, so these
# stand-ins take their place.
class _Dtype:
    def __init__(self, code: str, *_: object) -> None:
        self.dtype = np.dtype(text(code))
        if self.dtype.kind not in "biufSU":
            raise _RefusedError(f"an array of type {self.dtype}")

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.dtype = self.dtype.newbyteorder(text(state[1]))  # type: ignore[arg-type]


class _Array(np.ndarray):
    def __new__(cls, *_: object) -> "_Array":
        return super().__new__(cls, 0)

    def __setstate__(self, state: Any) -> None:
        version, shape, dtype, is_fortran, data = state
        super().__setstate__((version, shape, _plain(dtype), is_fortran, data))


def _plain(dtype: object) -> np.dtype:
    if not isinstance(dtype, _Dtype):
        raise _RefusedError("an array of unknown type")
    return dtype.dtype


def _from_buffer(buffer: bytes, dtype: object, shape: tuple[int, ...], order: Any) -> np.ndarray:
    return np.frombuffer(buffer, _plain(dtype)).reshape(shape, order=order).view(_Array)


def _scalar(dtype: object, data: str | bytes) -> Any:
    return np.frombuffer(_to_bytes(data), _plain(dtype)).item()


def _to_bytes(text: str | bytes, _: str = "latin1") -> bytes:
    return text.encode("latin1") if isinstance(text, str) else text


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        allowed: dict[str, Any] = {
            "numpy.dtype": _Dtype,
            "numpy.ndarray": _Array,
            "numpy.core.multiarray._reconstruct": _Array,
            "numpy.core.multiarray.scalar": _scalar,
            "numpy.core.numeric._frombuffer": _from_buffer,
            "_codecs.encode": _to_bytes,
            "collections.OrderedDict": collections.OrderedDict,
        }
        full_name = f"{module.replace('numpy._core', 'numpy.core')}.{name}"
        if full_name not in allowed:
            raise _RefusedError(full_name)
        # A fresh wrapper: a pickle can set attributes on whatever it is handed.
        return lambda *arguments: allowed[full_name](*arguments)
