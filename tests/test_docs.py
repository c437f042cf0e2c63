"""The manual's links resolve, its commands parse and its configs load."""

import re
import shlex
from pathlib import Path

import pytest

from mmxspec.apis import load_config
from mmxspec_core.cli.parser import build_parser

ROOT = Path(__file__).parents[1]
PAGE_PATTERNS = "*.md", "docs/**/*.md", "configs/**/*.md", "projects/**/*.md"
PAGES = sorted(path for pattern in PAGE_PATTERNS for path in ROOT.glob(pattern))


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def list_anchors(page):
    """Return the anchors that GitHub derives from the headings."""
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_relative_links_and_anchors_resolve():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!https?://)([^)]+)\)", read_prose(page))]
    broken_links = []
    for page, link in links:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{page.relative_to(ROOT)}: {link}")
    assert links and not broken_links


def test_commands_parse():
    script = "".join(block for page in PAGES for block in read_code_blocks(page, "bash")).replace("\\\n", " ")
    commands = re.findall(r"(?:^| )mmxspec (.*)", script, re.MULTILINE)
    assert commands
    parser = build_parser()
    for command in commands:
        try:
            parser.parse_args(shlex.split(command, comments=True))
        except SystemExit:
            pytest.fail(f"the parser rejects: mmxspec {command}")


def test_config_examples_load(tmp_path):
    configs = [block for block in read_code_blocks(ROOT / "docs/configs.md", "python") if block.startswith("_base_")]
    assert configs
    for index, config in enumerate(configs):
        path = tmp_path / f"example_{index}.py"
        path.write_text(config)
        load_config(path)
