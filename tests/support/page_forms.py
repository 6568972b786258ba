"""Reads a page's form as a browser would send it."""

from collections import defaultdict
from html.parser import HTMLParser


class _Fields(HTMLParser):
    def __init__(self):
        super().__init__()
        self.forms, self.name, self.is_text = [], None, False
        self.posted_to, self.by_id = {}, defaultdict(dict)

    def handle_starttag(self, tag, attrs):
        given = dict(attrs)
        if tag == "form":
            self.forms.append(self.by_id[given["id"]] if "id" in given else {})
            if given.get("method") == "post":
                self.posted_to[given.get("action", "")] = self.forms[-1]
        elif tag == "input" and (given.get("type") not in ("checkbox", "radio") or "checked" in given):
            default = "on" if given.get("type") == "checkbox" else ""
            form = self.by_id[given["form"]] if "form" in given else self.forms[-1]
            form.setdefault(given["name"], []).append(given.get("value", default))
        elif tag in ("select", "textarea"):
            self.name, self.is_text = given["name"], tag == "textarea"
            if self.is_text:
                self.forms[-1][self.name] = [""]
        elif tag == "option" and self.name and ("selected" in given or self.name not in self.forms[-1]):
            self.forms[-1][self.name] = [given.get("value", "")]

    def handle_data(self, data):
        if self.is_text:
            self.forms[-1][self.name] = [data.removeprefix("\n").replace("\n", "\r\n")]

    def handle_endtag(self, tag):
        if tag in ("select", "textarea"):
            self.name, self.is_text = None, False


def form_with(field, response):
    """Returns the values of the page's first form that has this field."""
    parser = _Fields()
    parser.feed(response.content.decode())
    return next(form for form in parser.forms if field in form)


def form_on(response, action=""):
    """Returns one value for each field of the page's last form that posts to an address ending in `action`."""
    parser = _Fields()
    parser.feed(response.content.decode())
    *_, form = (form for address, form in parser.posted_to.items() if address.endswith(action))
    return {name: values[-1].replace("\r\n", "\n") for name, values in form.items()}


def posted_to(response):
    """Lists the addresses to which the page's forms post."""
    parser = _Fields()
    parser.feed(response.content.decode())
    return list(parser.posted_to)


def tones_of(response):
    """Lists the levels of the page's messages, such as success or info."""
    return [message.level_tag for message in response.context["messages"]]
