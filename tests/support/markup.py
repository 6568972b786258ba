"""Reads what a page shows from its markup, so that a test does not depend on its wording."""

import html
import re

from django.utils.html import strip_tags


def marked(response, kind):
    """Lists the texts of the elements that have this `data-kind`."""
    assert response.status_code == 200
    found = re.findall(rf'<(\w+)[^>]* data-kind="{kind}"[^>]*>(.*?)</\1>', response.text, re.DOTALL)
    return [html.unescape(" ".join(strip_tags(inner).split())) for _, inner in found]


def badges_on(response):
    return re.findall(r'class="badge ([\w-]+)"', response.text)


def links_on(response):
    return [html.unescape(link) for link in re.findall(r'<a [^>]*?href="([^"]*)"', response.text)]


def figures_on(response, kind):
    """Lists the figures in each of the elements that have this `data-kind`."""
    return [figures_in(text) for text in marked(response, kind)]


def figures_in(text):
    """Lists the numbers that stand alone, each with its sign and unit, such as +40.0, 95% or $85.50."""
    return re.findall(r"(?<![\w.-])[+−]?\$?\d+(?:[.,]\d+)*%?", text)
