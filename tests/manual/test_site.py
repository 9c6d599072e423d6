import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bayesdtr as bd

ROOT = Path(__file__).parents[2]


def public_names():
    for name in bd.__all__:
        if not inspect.ismodule(item := getattr(bd, name)):
            yield name
        elif hasattr(item, "__all__"):
            yield from (f"{name}.{member}" for member in item.__all__)
        else:
            for member, value in vars(item).items():
                if getattr(value, "__module__", None) == item.__name__ and member[0] != "_":
                    yield f"{name}.{member}"


def documented_names():
    page = (ROOT / "docs/reference/api.md").read_text("utf-8")
    return re.findall(r"^::: bayesdtr\.(\S+)", page, re.M)


def test_the_reference_has_every_public_name_once():
    assert sorted(documented_names()) == sorted(public_names())


@pytest.mark.manual
def test_the_navigation_has_every_page_once():
    listed = re.findall(r": (\S+\.md)$", (ROOT / "mkdocs.yml").read_text("utf-8"), re.M)
    pages = [page.relative_to(ROOT / "docs").as_posix() for page in ROOT.glob("docs/**/*.md")]
    assert sorted(listed) == sorted(pages)


@pytest.mark.manual
def test_the_readme_links_to_files_that_exist():
    links = re.findall(r"]\((?!https?:|#)([^)#]+)", (ROOT / "README.md").read_text("utf-8"))
    assert [link for link in links if not (ROOT / link).exists()] == []


@pytest.mark.manual
def test_the_site_builds(tmp_path):
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    for folder in ("docs", "bayesdtr"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    command = [sys.executable, "-m", "zensical", "build", "--strict"]
    build = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert build.returncode == 0, build.stdout + build.stderr
    reference = (tmp_path / "site/reference/api.html").read_text("utf-8")
    assert [name for name in documented_names() if f'id="bayesdtr.{name}"' not in reference] == []
