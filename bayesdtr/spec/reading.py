"""From a spec's file to the job that it describes."""

from pathlib import Path
from typing import NamedTuple

import bayesdtr as bd
from bayesdtr.runtime.errors import located
from bayesdtr.runtime.seeds import resolve_seed
from bayesdtr.spec.calibration import CalibrationSpec
from bayesdtr.spec.job import Job, Spec
from bayesdtr.spec.regimes import RegimeSpec
from bayesdtr.spec.source import Source, read_source


class Analysis(NamedTuple):
    source: Source
    spec: Spec
    job: Job


def read_analysis(path: Path, *, rehearse: bool = False) -> Analysis:
    """With `rehearse`, also make the checks that running the job would begin with."""
    with located(str(path)):
        source = read_source(path)
        spec = _kind(source).read(source.content)
        resolve_seed(spec.random_seed)
        with located("compute"):
            bd.Compute(**spec.compute.given("cores"))
            source.resolve(spec.compute.checkpoint or "")
        job = spec.prepare(source)
        if rehearse:
            job.rehearse()
    return Analysis(source, spec, job)


def _kind(source: Source) -> type[Spec]:
    """The kind that knows more of the keys, so that one misspelt key cannot mislead."""
    kinds: list[type[Spec]] = [RegimeSpec, CalibrationSpec]
    return max(kinds, key=lambda kind: len(source.content.keys() & kind.model_fields))
