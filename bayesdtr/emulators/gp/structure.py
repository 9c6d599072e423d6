"""Which compiled model an emulator needs. PyMC is imported only when that model is built."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from bayesdtr.emulators.caches import make_model_cache

if TYPE_CHECKING:
    from bayesdtr.emulators.gp.compiled import CompiledProcess

# The kernels of kernels.py. A row holds c, then p and q of the factor (1 + p r + q r²), then
# u and v of exp(-u r - v r²).
PROFILES = {
    "matern52": np.array([5**0.5, 1, 1 / 3, 1, 0]),
    "matern32": np.array([3**0.5, 1, 0, 1, 0]),
    "squared_exponential": np.array([1.0, 0, 0, 0, 0.5]),
}


class Structure:
    """What calls for a compiled model of its own: a user's distributions and kernel.

    The compiled functions live as long as the emulators that share this object.
    """

    def __init__(self, distributions: Mapping[str, Any], kernel: Any) -> None:
        self._distributions, self._kernel = distributions, kernel
        self._compiled: dict[tuple[int | None, bool], CompiledProcess] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Compiled functions do not pickle, so a copy compiles its own."""
        return type(self), (self._distributions, self._kernel)

    def compiled(self, data: Mapping[str, Any], latent: bool) -> "CompiledProcess":
        """A model without `latent` noise takes half as long to compile."""
        # Only the default model leaves the number of dimensions open.
        key = None if self is DEFAULT_STRUCTURE else data["points"].shape[1], latent
        if key not in self._compiled:
            make_model_cache()
            from bayesdtr.emulators.gp.compiled import compile_process

            process = compile_process(data, self._distributions, self._kernel, latent)
            self._compiled.setdefault(key, process)  # another thread may have come first
        return self._compiled[key]


DEFAULT_STRUCTURE = Structure({}, None)
