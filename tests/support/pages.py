"""Does what a page of the manual tells its reader to do."""

import re
import shlex
import subprocess
import sys
import textwrap

from tests.support.commands import lacuna

_STEP = re.compile(
    r"(?:Save\s+this\s+as\s+`([^`]+)`:\s+```\w+|```sh)\n(.*?) *```"
    r"(?:[^`#]*(?:`[^`\n]+`[^`#]*)*(?<!`:\n\n)```text\n(.*?)```)?",
    re.DOTALL,
)


def _words(text):
    """Leave out the figures, which move with the processor, and the width of the terminal."""
    return " ".join(re.sub(r"[-+]?\d[\d.]*", " ", text).split())


def follow(page, folder, skip=(), **options):
    """Save the page's files in `folder` and run its commands. Return what they have printed."""
    output = ""
    for name, block, shown in _STEP.findall(page.read_text()):
        if name:
            (folder / name).write_text(textwrap.dedent(block))
            continue
        for line in block.replace("\\\n", "").splitlines():
            program, *words = shlex.split(line, comments=True)
            if program == "cd":
                folder = folder / words[0]
            elif program == "python":
                subprocess.run([sys.executable, *words], cwd=folder, check=True)
            elif program == "pdflatex":
                subprocess.run([program, "-halt-on-error", *words], cwd=folder, check=True)
            elif words[0] not in skip:
                assert program == "lacuna"
                done = lacuna(*words, cwd=folder, **options)
                output += (printed := done.stderr + done.stdout)
        for part in shown.split("[...]") if shown else ():
            assert _words(part) in _words(printed), printed
    return output
