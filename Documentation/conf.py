# SPDX-License-Identifier: GPL-2.0
"""Sphinx's configuration."""

from pathlib import Path

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util import logging

project = "iscsi-rs"
html_show_copyright = False
html_extra_path = ["netlink"]
smartquotes = False


def link_pages(app: Sphinx, tree: nodes.document) -> None:
    """The pages link to each other's sources, so that the links also work in a checkout."""
    for link in tree.findall(nodes.reference):
        target = link.get("refuri", "")
        if not target or ":" in target:
            continue
        if not Path(app.srcdir, target).exists():
            logging.getLogger(__name__).warning("no such file: %s", target, location=link)
        link["refuri"] = Path(target).name.replace(".rst", ".html")


def setup(app: Sphinx) -> None:
    app.connect("doctree-read", link_pages)
