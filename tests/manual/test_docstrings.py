"""The public docstrings' examples run, and print what they show."""

import doctest
import functools
import operator
import re

import matplotlib.pyplot as plt
import pytest

import bayesdtr as bd
from tests.manual.test_site import public_names


@pytest.mark.manual
def test_the_examples_in_docstrings_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    finder, runner = doctest.DocTestFinder(), doctest.DocTestRunner(verbose=False)

    @functools.cache
    def run(name):
        """Gives the variables that the name's own example leaves."""
        found = finder.find(operator.attrgetter(name)(bd), name, globs={})
        for examples in found:
            if earlier := re.search(r"After the example of `bd\.(\w+)`", examples.docstring):
                examples.globs |= run(earlier[1])
            runner.run(examples, clear_globs=False)
            plt.close("all")
        return found[0].globs if found else {}

    for name in public_names():
        run(name)
    failed, attempted = runner.summarize(verbose=False)
    assert attempted
    assert not failed
