"""Every example in the manual runs, and every link in it leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
INTERPRETERS = {"python": [sys.executable], "sh": ["bash", "-e"]}
TOOLS = ("llvm-mca-22", "clang-22", "aarch64-linux-gnu-gcc")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


@pytest.mark.parametrize(
    ("page", "language"),
    [
        pytest.param(page, name, id=f"{page.stem}-{name}", marks=pytest.mark.needs(*tools))
        for page in PAGES
        for name in INTERPRETERS
        if blocks(page, name)
        for tools in [TOOLS if name == "sh" else ()]
    ],
)
def test_examples_run(page, language, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for block in blocks(page, r"\w+"):
        if name := re.match(r"(?:#|//) file: (\S+)", block):
            (tmp_path / name[1]).write_text(block)
    (tmp_path / "page").write_text("\n".join(blocks(page, language)))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        [*INTERPRETERS[language], "page"],
        cwd=tmp_path,
        env=os.environ | {"PATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_links_lead_somewhere():
    links = [
        page.parent / target
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text())
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
