"""Sphinx configuration. `make docs` builds the site, and treats every warning as an error."""

import berkson

project = "berkson"
release = berkson.__version__

extensions = ["myst_parser", "numpydoc", "sphinx.ext.autodoc"]
html_theme = "furo"
smartquotes = False  # option values such as "auto" must stay valid Python

myst_enable_extensions = ["dollarmath"]
myst_heading_anchors = 3

default_role = "py:obj"  # `name` in a docstring links to that object, if it is documented

autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the docstrings give types with shapes
numpydoc_show_class_members = False
