import re
from pathlib import Path

import pytest

import xmsejax as xj

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code(page):
    return "".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S))


def words(text):
    return " ".join(re.findall(r"[A-Za-z_]{2,}", text))


@pytest.mark.parametrize("page", list(filter(code, PAGES)), ids=lambda page: page.name)
def test_the_code_runs_and_prints_numbers(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(compile(code(page), page.name, "exec"), {"__name__": "manual"})
    printed = capsys.readouterr().out
    assert re.search(r"\d", printed)
    assert not re.search(r"\bnan\b", printed, re.I)
    # Sampled digits differ between JAX versions, so only the words of a shown output must match.
    for shown in re.findall(r"^```text\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S):
        assert words(shown) in words(printed)


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text(encoding="utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_every_public_name_is_in_the_reference():
    text = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    assert set(xj.__all__) <= set(re.findall(r"^\.\. auto\w+:: (?:xmsejax\.)?(\w+)", text, re.M))


def test_every_status_is_explained():
    text = (ROOT / "docs" / "statuses.md").read_text(encoding="utf-8")
    assert all(f"`{status.name}`" in text for status in xj.Status)
