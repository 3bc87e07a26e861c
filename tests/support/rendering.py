"""`chatplate render`, run in this process."""

import json

from click.testing import CliRunner

from chatplate.cli import main

SHORT = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ mark }};{% endfor %}"


def render(*arguments, **options):
    return CliRunner().invoke(main, ["render", *map(str, arguments)], catch_exceptions=False, **options)


def records(*arguments, **options):
    done = render(*arguments, **options)
    assert done.exit_code == 0, done.stderr
    return list(map(json.loads, done.stdout_bytes.splitlines()))


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
