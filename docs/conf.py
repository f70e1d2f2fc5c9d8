"""Sphinx's settings. `make docs` builds the manual, with the pages that come from docstrings and --help."""

import contextlib
import io
import os
from pathlib import Path

from lipnets import cli

project = html_title = "lipnets"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
html_static_path, html_css_files = ["static"], ["phone.css"]
templates_path = exclude_patterns = ["templates"]
myst_heading_anchors = 3

default_role = "code"  # docstrings quote code as Markdown does
autodoc_member_order = "bysource"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
napoleon_use_ivar = True
python_use_unqualified_type_names = True


def write_commands(app):
    os.environ["COLUMNS"] = "100"
    page = (
        "# Commands\n\n`python train.py` is `lipnets train`, and `python certify.py` is `lipnets certify`.\n"
    )
    for command in cli.COMMANDS:
        with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
            cli.main([command, "--help"])
        page += f"\n## {command}\n\n```text\n{text.getvalue()}```\n"
    path = Path(app.srcdir, "generated", "commands.md")
    path.parent.mkdir(exist_ok=True)
    path.write_text(page, "utf-8")


def hide_flax_fields(app, what, name, thing, options, signature, returned):
    """Flax gives every module a `parent` and a `name`."""
    if what == "class" and signature and "parent=" in signature:
        return signature.partition("parent=")[0].rstrip(", ") + ")", returned
    return None


def skip_generated(app, what, name, thing, skip, options):
    """scikit-learn adds methods to each estimator, whose docstrings link into its own manual."""
    return True if name == "get_metadata_routing" or name.endswith("_request") else None


def setup(app):
    app.connect("autodoc-skip-member", skip_generated)
    app.connect("builder-inited", write_commands)
    app.connect("autodoc-process-signature", hide_flax_fields)
