import json
import os
import re
import subprocess
from html.parser import HTMLParser

import pytest
from commands import EXAMPLE, pocsnet

from pocsnet.asm.isa import get_isa
from pocsnet.cpu import load_cpu
from pocsnet.deps.graph import Memory
from pocsnet.options import Options, Scheduler
from pocsnet.pipeline import schedule_program
from pocsnet.regions.program import read_program
from pocsnet.report.heat import Heat
from pocsnet.report.records import describe
from pocsnet.report.writing import add_to_report, write_report

HOSTILE = "</script><img/src='x'/onerror=alert(1)><!--$style&amp;"
BODY = "ldr x0, [x1]\nadd x0, x0, #1\nldr x2, [x1, #8]\nadd x2, x2, #1\nret\n"


def record(text, name="input.s", cpu="cortex-a55", **options):
    cpu = load_cpu(cpu)
    program = read_program(text, name, get_isa(cpu.isa))
    return describe(schedule_program(program, cpu, Options(**options)))


def function(name, body=BODY):
    return f'.type "{name}", %function\n"{name}":\n{body}'


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.words = [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.lasttag not in ("script", "style"):
            self.words.append(data)

    def count(self, kind):
        return sum(kind in (tag, attributes.get("class")) for tag, attributes in self.tags)


def rendered(path):
    """The document once its script has run."""
    quiet = "gpu quic background-networking component-update sync".split()
    flags = ["--headless", "--no-first-run", *(f"--disable-{one}" for one in quiet)]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + [f"--user-data-dir={path.parent / 'profile'}"]
    command = ["chromium", *flags, "--dump-dom", path.as_uri()]
    return Page(subprocess.run(command, capture_output=True, text=True, timeout=120).stdout)


def test_the_json_report_describes_the_output(tmp_path):
    done = pocsnet("schedule", EXAMPLE, "--cpu", "cortex-a55", "--report", tmp_path / "r.json")
    report = json.loads((tmp_path / "r.json").read_text())
    assert list(report) == "format cpu model options before after bound files".split()
    assert "published hardware timings" in report["model"]
    assert (report["format"], report["options"]["memory"]) == (1, "ordered")
    assert f"{report['before']:.0f} before, {report['after']:.0f} after" in done.stderr
    loop, ret = report["files"][0]["blocks"]
    assert (loop["function"], loop["is_loop"], loop["verdict"]) == ("blend", True, "changed")
    assert loop["bound"] <= loop["after"] < loop["before"]
    assert (ret["verdict"], ret["timeline_after"]) == ("one_order", None)
    written, given = done.stdout.decode().splitlines(), EXAMPLE.read_text().splitlines()
    for number, row in enumerate(loop["timeline_after"], loop["line"]):
        assert written[number - 1] == given[row["line"] - 1]
        assert row["text"] in written[number - 1]
        assert bool(row["stall"]) == bool(row["cause"])


def test_the_manual_documents_every_key(tmp_path):
    hot = record(EXAMPLE.read_text(), pipeline=True)._replace(hot=[Heat("f", 1, 0.1)])
    add_to_report(tmp_path / "r.json", [hot], "checksum", "f.o")
    manual = (EXAMPLE.parents[1] / "docs" / "reports.md").read_text()
    keys = set(re.findall(r'"(\w+)":', (tmp_path / "r.json").read_text()))
    assert [key for key in keys if f"`{key}`" not in manual] == []


def test_a_timeline_ends_when_its_block_does():
    [block] = record(function("f")).blocks
    assert max(row.done for row in block.timeline_before) + 1 == block.before
    assert max(row.done for row in block.timeline_after) + 1 == block.after
    assert block.timeline_before[1].cause == "needs the result of line 3"


def test_a_renamed_timeline_shows_the_new_registers():
    body = "".join(
        f"ldr q0, [x1, #{n}]\nfmul v0.4s, v0.4s, v0.4s\nstr q0, [x0, #{n}]\n" for n in (0, 16)
    )
    [block] = record(
        ".global f\n" + function("f", body + "ret\n"), rename=True, memory=Memory.NOALIAS
    ).blocks
    assert {row.text for row in block.timeline_after} - {row.text for row in block.timeline_before}


def test_a_statement_of_several_instructions_is_one_row():
    [block] = record("f:\nli a0, 0x123456789\nmul a1, a0, a0\nret\n", cpu="sifive-u74").blocks
    assert [row.line for row in block.timeline_before] == [2, 3, 4]
    assert block.timeline_before[1].cause == "needs the result of line 2"


def test_each_job_of_a_matrix_has_one_position():
    [matrix] = record(EXAMPLE.read_text()).matrices.values()
    totals = [
        sum((int(digit, 16) / 15) ** 2 for digit in job) for job in zip(*matrix.rows, strict=True)
    ]
    assert totals == pytest.approx([1] * 11, abs=0.15)
    assert record(EXAMPLE.read_text(), scheduler=Scheduler.LIST).matrices == {}


@pytest.mark.parametrize("suffix", ["json", "html"])
def test_any_bytes_in_a_name_give_valid_text(tmp_path, suffix):
    path = tmp_path / f"r.{suffix}"
    write_report(path, [record(function("a\udcff\x1b[2J\u202eb")), record("")])
    assert r"a\\xff\\x1b[2J\\u202eb" in path.read_text("utf-8")


def test_the_page_loads_nothing_and_holds_no_markup_from_the_input(tmp_path):
    write_report(tmp_path / "r.html", [record(function(HOSTILE), name=HOSTILE)])
    page = Page((tmp_path / "r.html").read_text())
    assert (page.count("script"), page.count("img")) == (2, 0)
    assert not any({"src", "href"} & set(attributes) for _, attributes in page.tags)


@pytest.mark.needs("chromium")
def test_a_browser_ranks_5000_blocks_and_shows_hostile_names_as_text(tmp_path):
    slower = BODY.replace("add x0, x0, #1", "mul x0, x0, x0\nadd x0, x0, #1")
    file = record(function("f") + function("g", f'adrp x5, "{HOSTILE}"\n{slower}'), name=HOSTILE)
    plain, best = file.blocks
    blocks = [plain._replace(function=f"f{number}") for number in range(5000)]
    blocks.append(best._replace(function=HOSTILE))
    write_report(
        tmp_path / "r.html", [file._replace(blocks=blocks, matrices={5000: file.matrices[1]})]
    )
    page = rendered(tmp_path / "r.html")
    assert "Show more (4,901 left)" in page.words
    names = [
        attributes["title"] for _, attributes in page.tags if attributes.get("class") == "function"
    ]
    assert (len(names), names[0]) == (100, HOSTILE)
    assert f'adrp x5, "{HOSTILE}"' in page.words
    assert (page.count("script"), page.count("img")) == (2, 0)
    assert page.count("timeline") == 2
    assert page.count("canvas") == 1


@pytest.mark.needs("chromium")
def test_a_browser_shows_a_pipelined_loop_with_its_bounds(tmp_path):
    file = record(EXAMPLE.read_text(), pipeline=True, memory="noalias")
    write_report(tmp_path / "r.html", [file])
    words = " ".join(rendered(tmp_path / "r.html").words)
    assert "Pipelined in 2 stages" in words and "14 from resources, 2 from recurrences" in words


@pytest.mark.needs("chromium")
def test_a_browser_ranks_a_builds_functions_by_weighted_saving(tmp_path):
    for name, body, saving in (("large", BODY * 5, 0.01), ("small", BODY, 0.2)):
        file = record(function(name, body), name=f"{name}.s")
        hot = file._replace(hot=[Heat(name, 0.5, saving)])
        add_to_report(tmp_path / "r.html", [hot], "checksum", f"{name}.o")
    page = rendered(tmp_path / "r.html")
    names = [fields["title"] for _, fields in page.tags if fields.get("class") == "function"]
    assert names == ["small", "large"]
    assert any("21.00% in all" in words for words in page.words)
