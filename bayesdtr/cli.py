"""The `bayesdtr` command. Each command imports what it needs, so that help and errors come at once."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import Console

from bayesdtr.runtime.errors import InputError
from bayesdtr.spec.output import Output
from bayesdtr.spec.source import find_spec

app = typer.Typer(
    help="Find optimal dynamic treatment regimes, and calibrate disease models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

SpecName = Annotated[
    str, typer.Argument(metavar="SPEC", help="A TOML file, or a bundled spec such as actg175.")
]


def _say(block: Any, *, stderr: bool = False) -> None:
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    console.print(block, soft_wrap=isinstance(block, str))


@contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except (InputError, OSError) as error:
        _say(f"Error: {error}", stderr=True)
        raise typer.Exit(1) from None


@app.command()
def run(
    spec: SpecName,
    out: Annotated[
        Path | None, typer.Option(help="Folder for results [default: SPEC-result].")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace results there.")] = False,
    seed: Annotated[int | None, typer.Option(help="In place of the spec's random_seed.")] = None,
    cores: Annotated[int | None, typer.Option(help="Local processes [default: all].")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(help="Folder that keeps finished work.")
    ] = None,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler's address.")] = None,
    progress: Annotated[bool, typer.Option(help="Show progress.")] = True,
) -> None:
    """Run a spec, print its summary, and write result.nc and report.html."""
    with _plain_errors():
        path = find_spec(spec)
        output = Output(out or Path(f"{path.stem}-result"), overwrite)
        output.check()
        from bayesdtr.spec.reading import read_analysis
        from bayesdtr.spec.running import Run
        from bayesdtr.spec.summary import describe

        analysis = read_analysis(path)
        _say("\n".join(analysis.job.account))
        result = Run(analysis, output, seed, cores, checkpoint, scheduler, progress).finish()
        for block in describe(result):
            _say("")
            _say(block)
        for notice in result.notices:
            _say(f"Note: {notice}")
        _say(f"Saved {output.result}")


@app.command()
def check(spec: SpecName) -> None:
    """Check a spec and its data, without fitting anything."""
    with _plain_errors():
        from bayesdtr.spec.reading import read_analysis

        _say("\n".join(read_analysis(find_spec(spec)).job.account))
