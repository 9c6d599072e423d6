"""From a spec's name to a checked job."""

from pathlib import Path
from typing import NamedTuple

import bayesdtr as bd
from bayesdtr.regimes.plans import located
from bayesdtr.runtime.seeds import resolve_seed
from bayesdtr.spec.job import Job, Spec
from bayesdtr.spec.regimes import RegimeSpec
from bayesdtr.spec.source import Source, read_source


class Analysis(NamedTuple):
    source: Source
    spec: Spec
    job: Job


def read_analysis(path: Path) -> Analysis:
    with located(str(path)):
        source = read_source(path)
        spec = RegimeSpec.read(source.content)
        resolve_seed(spec.random_seed)
        with located("compute"):
            bd.Compute(**spec.compute.given("cores"))
        job = spec.prepare(source)
        job.rehearse()
    return Analysis(source, spec, job)
