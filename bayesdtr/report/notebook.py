"""The HTML that a notebook shows for a study, an emulator or a result."""

from bayesdtr.report.blocks import Block, render


def display(blocks: list[Block]) -> str:
    return render("notebook.html", blocks=blocks)
