"""`make site`: the README, these pages and the notebooks' stored outputs, as a static site."""

from sphinx.application import Sphinx

project = html_title = "Show Your Work"
extensions = ["myst_nb"]
html_theme = "furo"
html_show_copyright = False

# The source folder is the repository's root, so a link that works there works here.
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/*.md", "notebooks/*.ipynb"]
exclude_patterns = [".*", "_site", "outputs"]

nb_execution_mode = "off"
myst_heading_anchors = 4
myst_enable_extensions = ["dollarmath"]
# Two prices in one sentence are not a formula.
myst_dmath_allow_digits = myst_dmath_allow_space = False

SIDEBAR = {"Notebooks": ["notebooks/0[1-9]*", "notebooks/00*"], "Docs": ["docs/*", "CHANGELOG"]}


def add_sidebar(_: Sphinx, name: str, source: list[str]) -> None:
    """Give Sphinx its tables of contents, which would be clutter in the README itself."""
    if name == root_doc:
        for caption, patterns in SIDEBAR.items():
            source[0] += "\n".join(["\n```{toctree}", ":hidden:", ":glob:", f":caption: {caption}", *patterns, "```\n"])


def setup(app: Sphinx) -> None:
    app.connect("source-read", add_sidebar)
