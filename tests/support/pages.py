"""Does what a page of the manual tells its reader to do."""

import re
import shlex
import textwrap

from tests.support.commands import lacuna

_STEP = re.compile(r"(?:Save\s+this\s+as\s+`([^`]+)`:\s+```\w+|```sh)\n(.*?) *```", re.DOTALL)


def follow(page, folder, skip=(), **options):
    """Save the page's files in `folder` and run its commands. Return what they have printed."""
    output = ""
    for name, block in _STEP.findall(page.read_text()):
        if name:
            (folder / name).write_text(textwrap.dedent(block))
            continue
        for line in block.replace("\\\n", "").splitlines():
            program, *words = shlex.split(line, comments=True)
            assert program == "lacuna"
            if words[0] not in skip:
                output += lacuna(*words, cwd=folder, **options).stdout
    return output
