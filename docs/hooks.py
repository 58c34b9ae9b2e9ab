"""MkDocs calls this. It writes the reference from the public names and from the commands' help."""

import subprocess
import sys
from typing import Any

import costmodel


def on_page_markdown(markdown: str, **_: Any) -> str:
    if "<!-- names -->" not in markdown:
        return markdown
    names = sorted(costmodel.__all__, key=str.lower)
    line = [sys.executable, "-m", "typer", "--app", "app", "costmodel.cli", "utils", "docs"]
    commands = subprocess.check_output([*line, "--name", "costmodel"], text=True)
    commands = commands[commands.index("\n## ") :].replace("\n#", "\n##")
    markdown = markdown.replace("<!-- names -->", "\n".join(f"::: costmodel.{n}" for n in names))
    return markdown.replace("<!-- commands -->", commands)
