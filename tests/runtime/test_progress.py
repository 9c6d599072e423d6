from types import SimpleNamespace

import pytest

from bayesdtr.runtime import progress


@pytest.fixture
def frames(monkeypatch):
    """What a notebook would show, in order."""
    shown = []

    def display(bundle, **_):
        shown.append(bundle["text/html"])
        return SimpleNamespace(update=display)

    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setattr("IPython.display.display", display)
    monkeypatch.setattr(progress, "_REFRESHES_PER_SECOND", float("inf"))
    return shown


def test_a_notebook_gets_a_bar_without_widgets_that_vanishes(frames):
    with progress.phase("Running <lambda>", 4, shown=True) as advance:
        advance(1)
    waiting, advanced, finished = frames
    assert waiting == "<progress></progress> Running &lt;lambda&gt;..."
    assert advanced.startswith('<progress value="1" max="4">')
    assert finished == ""


def test_an_interrupted_bar_vanishes_too(frames):
    with pytest.raises(KeyboardInterrupt), progress.phase("Running", 4, shown=True):
        raise KeyboardInterrupt
    assert frames[-1] == ""


def test_a_hidden_bar_shows_nothing(frames):
    with progress.phase("Running", 4, shown=False) as advance:
        advance(1)
    assert not frames


def test_a_log_gets_one_line(capsys):
    with progress.phase("Running", 4, shown=True) as advance:
        advance(1)
    assert capsys.readouterr().err == "Running...\n"
