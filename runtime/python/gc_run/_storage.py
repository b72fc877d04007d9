"""Finds the memory behind an array, so that a program can tell when a bound array has given it up."""

from typing import Any

import numpy as np


def allocation(array: Any) -> tuple[int, int] | None:
    """The address and the bytes of the allocation that an array views, if its library can resize that in place.

    DLPack keeps the array alive, but PyTorch's `resize_` and `set_` and NumPy's `resize` still free its memory.
    """
    if isinstance(array, np.ndarray):
        while isinstance(array.base, np.ndarray):
            array = array.base
        return array.ctypes.data, array.nbytes
    if hasattr(array, "untyped_storage"):
        storage = array.untyped_storage()
        return storage.data_ptr(), storage.nbytes()
    return None
