"""Reads the pages of the manual."""

import os
import re
from pathlib import Path

from harness import COMMAND

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
ON_PATH = {"PATH": f"{Path(COMMAND).parent}:{os.environ['PATH']}"}


def blocks_of(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
