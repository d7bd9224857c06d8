"""The docs are current."""

import re

import pytest
import reference
from jobs import ROOT
from oracle import opt

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_generated_pages_are_not_stale():
    for path, page in reference.pages().items():
        assert path.read_text() == page, f"{path.name} is stale; run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_modules_lower(page):
    text = page.read_text()
    assert [
        link for link in re.findall(r"\]\(([^)#:]+)[)#]", text) if not (page.parent / link).exists()
    ] == []
    modules = [
        code for code in re.findall(r"```mlir\n(.*?)```", text, re.DOTALL) if "func.func" in code
    ]
    modules = [module for module in modules if "dense<...>" not in module]
    lower = "--hlolink-lower" + "=platform=cuda" * (page.name == "gpu.md")
    assert [opt(module, lower).stderr for module in modules] == [""] * len(modules)
