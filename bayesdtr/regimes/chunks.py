"""Split work so that temporary arrays stay bounded."""

MEMORY_ELEMENTS = 2**23  # 64 MB of floats
CACHE_ELEMENTS = 2**15  # a few such arrays fit in a core's own cache


def chunks(count: int, elements_each: int, budget: int = MEMORY_ELEMENTS) -> list[slice]:
    """Slices that cover `count` items, each within `budget` elements if one item is."""
    step = max(1, budget // max(1, elements_each))
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def replicate_blocks(replicates: int, patients: int, stages: int) -> list[range]:
    """Indices of the replicates to refit together; a surface holds a few arrays for each stage."""
    # Blocks larger than the matrix products need cost more in fresh memory than they save.
    size, enough = patients * stages, max(128 * patients * stages, 32 * CACHE_ELEMENTS)
    blocks = chunks(replicates, size, min(enough, 2 * MEMORY_ELEMENTS))
    return [range(replicates)[block] for block in blocks]
