"""Runs an installed `gepa-web demo` in a folder of its own, and signs in to the proposal that it prints."""

import os
import re
import socket
import subprocess
import sys
from itertools import takewhile

import requests

command, folder = sys.argv[1:]
with socket.create_server(("127.0.0.1", 0)) as spare:
    port = spare.getsockname()[1]
environment = {name: value for name, value in os.environ.items() if name not in ("GEPA_DATA_DIR", "PYTHONPATH")}
demo = subprocess.Popen(
    [command, "demo", "--port", str(port)], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
)
try:
    printed = "".join(takewhile(lambda line: "Ctrl-C" not in line, demo.stdout))
    name, password = re.search(r"user: (\S+) +password: (\S+)", printed).groups()
    browser = requests.Session()
    login = browser.get(re.search(r"next change, go to (\S+)", printed)[1])
    form = {"username": name, "password": password, "csrfmiddlewaretoken": browser.cookies["gepa_csrf"]}
    page = browser.post(login.url, form).text
    assert "Approve" in page, page
    assert "Simulated." in page, page
    assets = re.findall(r'"(/static/[^"]+)"', page)
    assert "/static/site.css" in assets, assets
    for asset in assets:
        browser.get(f"http://127.0.0.1:{port}{asset}").raise_for_status()
finally:
    demo.terminate()
assert demo.wait(60) == 0
print(f"{command} works.")
