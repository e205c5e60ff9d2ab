"""Sphinx settings: python -m sphinx -W docs build/manual"""

import xmsejax

project, version = "xmsejax", xmsejax.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.mathjax"]
myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 2
html_theme, html_title, html_show_copyright = "furo", "xmsejax", False
toc_object_entries_show_parents = "hide"
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_default_options = {"members": True}

# The methods through which the package drives its estimators, kernels, priors and noises.
INTERNAL = """at build chunk_size cost expansion follow formula is_cheap minimises named over ranges
runs_user_code sampler search shift shifter sizes standalone tune unpack validate within"""


def is_internal(app, what, name, member, skip, options):
    return True if name in INTERNAL.split() and member is not xmsejax.Model.validate else None


def drop_placeholder(app, what, name, member, options, lines):
    """Python gives a named tuple's undocumented fields a docstring that says nothing."""
    if lines and lines[0].startswith("Alias for field"):
        lines.clear()


def setup(app):
    app.connect("autodoc-skip-member", is_internal)
    app.connect("autodoc-process-docstring", drop_placeholder)
