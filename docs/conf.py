from importlib import metadata

project, author, release = "deciban", "The deciban developers", metadata.version("deciban")
copyright = f"2027, {author}"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_enable_extensions, myst_heading_anchors = ["dollarmath"], 3
autodoc_typehints, autodoc_member_order, default_role = "none", "bysource", "literal"
exclude_patterns, html_theme = ["_build"], "furo"
