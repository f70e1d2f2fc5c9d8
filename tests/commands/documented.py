"""Finds the shell commands in the README, the docs and the configs' docstrings."""

import ast
import dataclasses
import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)

OTHER_PROGRAMS = {
    "pip": "needs a package index",
    "pyproject-build": "needs a package index",
    "auditwheel": "needs a built wheel",
    "export": "sets a variable",
    "make": "installs, and runs these tests",
    "pytest": "runs these tests",
    ".ci/run": "installs, and runs these tests",
    "sbatch": "needs SLURM",
    "tensorboard": "is a server",
}


@dataclasses.dataclass(frozen=True)
class Command:
    """`program` is `lipnets`, a script in `benchmarks/`, or the first word of anything else."""

    program: str
    args: tuple[str, ...]
    environment: tuple[str, ...] = ()
    slurm: bool = False

    def __str__(self):
        return " ".join([*["srun"] * self.slurm, *self.environment, self.program, *self.args])

    @property
    def benchmark(self):
        return self.program.removeprefix("benchmarks/") if self.program.startswith("benchmarks/") else None

    @property
    def ours(self):
        return self.program == "lipnets" or bool(self.benchmark)


def statements(script):
    """The words of each simple command. A variable takes the last value of its loop or array."""
    script = re.sub(r"\\\n", " ", script)
    for name, values in re.findall(r"\bfor (\w+) in ([^;\n]+)", script):
        script = re.sub(rf"\${name}\b|\$\{{{name}\}}", values.split()[-1], script)
    for name, values in re.findall(r"^(\w+)=\((.+)\)$", script, re.MULTILINE):
        script = re.sub(rf"\$\{{{name}\[.*?\]\}}", values.split()[-1], script)
    script = re.sub(r"^\w+=\(.+\)$|\bfor \w+ in [^;\n]+", "", script, flags=re.MULTILINE)
    script = re.sub(r"\$\(\(.*?\)\)", "1", script)
    script = re.sub(r"\[--config\.FIELD=VALUE.*?\]|(?<= )\.\.\.", "", script)
    script = re.sub(r"\[(--.*?)\]", r"\1", script)  # an optional flag is given
    for line in script.splitlines():
        for part in re.split(r";|&&|\|", re.sub(r"(^|\s)#.*", "", line)):
            if words := [word for word in shlex.split(part) if word not in ("do", "done")]:
                yield words


def command(words):
    environment, slurm = [], words[0] == "srun"
    if words[0] in ("srun", "taskset") and (inner := {"python", "lipnets"} & set(words)):
        words = words[min(map(words.index, inner)) :]
    while len(words) > 1 and re.match(r"[A-Z_]+=", words[0]):
        environment.append(words.pop(0))
    if words[0] == "python" and words[1:] and words[1].endswith(".py"):
        script = {"train.py": ["lipnets", "train"], "certify.py": ["lipnets", "certify"]}
        words = [*script.get(words[1], words[1:2]), *words[2:]]
    return Command(words[0], tuple(words[1:]), tuple(environment), slurm)


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", FENCED.sub("", page))]


def is_command(text):
    """In running text: a known program with arguments, or any word with a flag. The rest are fragments."""
    first, *rest = re.sub(r"^([A-Z_]+=\S+ )+", "", text).split() or [""]
    if first in ("train.py", "certify.py", "taskset") and not {"python", "lipnets"} & set(rest):
        return False
    flagged = re.fullmatch(r"[a-z.][\w./-]*", first) and any(re.match(r"--\w", word) for word in rest)
    return bool(rest and (flagged or first in ("python", "lipnets", "srun", "taskset", *OTHER_PROGRAMS)))


def commands_in_page(page):
    for language, block in FENCED.findall(page):
        is_listing = not language and not any(map(is_command, block.splitlines()))
        if language in ("", "sh", "bash", "shell", "console") and not is_listing:
            yield from map(command, statements(block))
    for span in filter(is_command, spans(page)):
        for found in map(command, statements(span)):
            only_named = found.program == "lipnets" and len(found.args) == 1
            if only_named and found.args[0] not in ("configs", "info", "--help"):
                found = dataclasses.replace(found, args=(*found.args, "--help"))
            yield found


def docstring(path):
    return ast.get_docstring(ast.parse(path.read_text("utf-8"))) or ""


def documented():
    for page in PAGES:
        yield from commands_in_page(page.read_text("utf-8"))
    for path in sorted((ROOT / "configs").glob("*.py")):
        for paragraph in filter(is_command, docstring(path).split("\n\n")):
            yield from map(command, statements(paragraph))


COMMANDS = list(dict.fromkeys(documented()))
