"""A model that is an external program, such as an R script."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from bayesdtr.calibration.simulator.printed_outputs import ProgramError, read_outputs
from bayesdtr.runtime.errors import InputError, suggest
from bayesdtr.runtime.parallel.processes import Child, scratch_folder
from bayesdtr.runtime.paths import PathLike, as_path

_PLACEHOLDER = re.compile(r"(?:[\w.-]+=)?\{([^\W\d][\w.]*)\}")  # {name} or --option={name}
_BATCH_CODE = re.compile(r'["%!^&|<>\r\n]')


class Program:
    """Run `command`, a list of arguments, once for each set of parameters. No shell is involved.

    `{name}` in an argument stands for that parameter's value; parameters not placed that way are
    appended as `--name=value`. So is `random_seed`, if `stochastic` or the command mentions it.

    The program prints a JSON object, or lines such as `survival = 0.98 0.93`, among whatever else
    it prints. If the command has `{output}`, it writes them to that file instead. Spaces, or commas
    with spaces, separate numbers; a comma that could be part of one, as in `35,040`, is refused.

    Examples
    --------
    >>> import bayesdtr as bd
    >>> import sys
    >>> program = bd.Program([sys.executable, "-c", "print('y =', 2 * {p})"])
    >>> program(p=0.25)
    {'y': 0.5}
    """

    def __init__(
        self, command: Sequence[PathLike], *, cwd: PathLike | None = None, stochastic: bool = False
    ) -> None:
        listed = isinstance(command, list | tuple) and command
        if not listed or not all(isinstance(part, str | os.PathLike) for part in command):
            raise InputError(
                f"command must be a list of text, as in ['Rscript', 'model.R']; got {command!r}."
            )
        self.command = tuple(os.fspath(part) for part in command)
        self.cwd = as_path(cwd or ".").absolute()
        self.stochastic = bool(stochastic) or self._mentions("random_seed")
        if not self.cwd.is_dir():
            raise InputError(f"cwd must be a folder that exists; got {self.cwd}.")
        self._executable()

    def _executable(self) -> str:
        """Its whole path, since Windows does not look in `cwd` for it."""
        first = os.path.expanduser(self.command[0])
        on_path = None if os.path.dirname(first) else shutil.which(first)
        if not (found := on_path or shutil.which(str(self.cwd / first))):
            raise InputError(
                f"There is no program {self.command[0]!r} to run. Install it or give its path, "
                "and give each argument as an item of its own."
            )
        return str(Path(found).absolute())

    def check_placeholders(self, parameters: Sequence[str]) -> None:
        """A misspelt one would reach the program as text."""
        known = [*parameters, "random_seed", "output"]
        for found in filter(None, map(_PLACEHOLDER.fullmatch, self.command[1:])):
            if (name := found[1]) not in known:
                raise InputError(
                    f"The command's argument {found[0]!r} has the placeholder {{{name}}}, which is "
                    f"no parameter. {suggest(name, known)}"
                )

    def __repr__(self) -> str:
        return f"Program({list(self.command)!r})"

    def __call__(self, **parameters: Any) -> dict[str, Any]:
        return self.run(parameters)

    def _mentions(self, name: str) -> bool:
        return any(f"{{{name}}}" in part for part in self.command[1:])

    def arguments(self, parameters: Mapping[str, Any], output: Path) -> list[str]:
        parameters = {name: _as_argument(value) for name, value in parameters.items()}
        values = {"output": output, **parameters}
        # One pass, over known names only: other braces, and braces in values, stay text.
        known = re.compile("|".join(re.escape(f"{{{name}}}") for name in values))
        placed = [known.sub(lambda m: str(values[m[0][1:-1]]), part) for part in self.command[1:]]
        rest = [f"--{name}={x}" for name, x in parameters.items() if not self._mentions(name)]
        executable = self._executable()
        if executable.lower().endswith((".bat", ".cmd")):
            for text in filter(_BATCH_CODE.search, map(str, parameters.values())):
                raise InputError(
                    f"Windows would run part of the value {text!r} as a command, since "
                    f"{executable} is a batch file. Call the program itself, or rename the value."
                )
        return [executable, *placed, *rest]

    def run(self, parameters: Mapping[str, Any], timeout: float | None = None) -> dict[str, Any]:
        with scratch_folder() as folder:
            output, printed, complaints = (folder / name for name in ("output", "out", "err"))
            status = self._wait(self.arguments(parameters, output), printed, complaints, timeout)
            if status:
                raise ProgramError(f"it ended with status {status}. {_text(complaints)[-500:]}")
            to_file = self._mentions("output") and "output" not in parameters
            if to_file and not output.exists():
                raise ProgramError("it did not write the file {output}.")
            return read_outputs(_text(output if to_file else printed))

    def _wait(self, arguments: list[str], out: Path, err: Path, timeout: float | None) -> int:
        # Files, since a pipe would block for as long as any of the program's children held it.
        with out.open("wb") as stdout, err.open("wb") as stderr:
            process = Child(
                arguments, cwd=self.cwd, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
            )
        try:
            return process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise TimeoutError(f"it was stopped after {timeout:g} seconds.") from None
        finally:
            process.end()


def _as_argument(value: Any) -> Any:
    """Shares go as one argument, with commas between them."""
    return ",".join(map(str, value.tolist())) if getattr(value, "ndim", 0) else value


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace").strip()
