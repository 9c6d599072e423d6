"""Numba functions as PyTensor operations. A graph of a few large ones compiles and runs fastest."""

import inspect
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar

import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import register_funcify_and_cache_key

from bayesdtr.emulators.gp.normal import covariance_slopes, normal_density


class NumbaOp(Op):
    __props__ = ()
    function: ClassVar[Any]
    output_types: ClassVar[tuple[Any, ...]]

    def make_node(self, *inputs: Any) -> Apply:
        tensors = [pt.as_tensor(item).astype("float64") for item in inputs]
        return Apply(self, tensors, [kind() for kind in self.output_types])

    def perform(self, node: Apply, inputs: Sequence[Any], outputs: Any) -> None:
        results = self.function(*inputs)
        for cell, result in zip(outputs, results if len(outputs) > 1 else [results], strict=True):
            cell[0] = result


@register_funcify_and_cache_key(NumbaOp)
def _compiled(op: NumbaOp, **_: Any) -> tuple[Any, str]:
    # Keyed on its module's name and text, so that PyTensor's cache cannot outlive either.
    function = op.function.py_func
    text = Path(inspect.getfile(function)).read_bytes()
    return op.function, sha256(
        f"{function.__module__}.{function.__name__}".encode() + text
    ).hexdigest()


class NormalDensity(NumbaOp):
    function, output_types = staticmethod(normal_density), (pt.dvector, pt.dvector, pt.dmatrix)


class CovarianceSlopes(NumbaOp):
    function, output_types = staticmethod(covariance_slopes), (pt.dmatrix,)
