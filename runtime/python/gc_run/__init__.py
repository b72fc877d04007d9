"""Calls graphs that gc has compiled, on the GPU or the CPU.

dot = gc_run.load("build/dot")  # or gc_run.compile("dot.ron"), with the wheel gc-compiler
dot(xs=xs, ys=ys)["dot"]
"""

from gc_run._compile import compile
from gc_run._native import Array, Error, Program, Table, __version__, load

__all__ = ["Array", "Error", "Program", "Table", "__version__", "compile", "load"]
