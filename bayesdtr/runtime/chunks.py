"""Split work so that temporary arrays stay bounded."""

MEMORY_ELEMENTS = 2**23  # 64 MB of floats
CACHE_ELEMENTS = 2**15  # a few such arrays fit in a core's own cache


def chunks(count: int, elements_each: int, budget: int = MEMORY_ELEMENTS) -> list[slice]:
    """Slices that cover `count` items, each within `budget` elements if one item is."""
    step = max(1, budget // max(1, elements_each))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def blocks(count: int, size: int) -> list[range]:
    """The numbers below `count`, `size` at a time."""
    return [range(count)[chunk] for chunk in chunks(count, 1, size)]
