"""Pack users' functions for another process."""

import io
import pkgutil
import sys
from typing import Any

import cloudpickle
import numpy as np


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        # SciPy's ufuncs name no module, so pickle takes the first that holds them. After
        # `from scipy.special import expit` that can be the notebook, which workers do not have.
        if isinstance(item, np.ufunc):
            for name, module in list(sys.modules.items()):
                holds = getattr(module, "__dict__", {}).get(item.__name__) is item
                if holds and module.__name__ == name != "__main__":
                    return pkgutil.resolve_name, (f"{name}:{item.__name__}",)
        return super().reducer_override(item)


def pack(item: Any) -> bytes:
    """What `pickle.loads` restores, functions defined in a notebook or script included."""
    _Pickler(buffer := io.BytesIO()).dump(item)
    return buffer.getvalue()
