import html
import re
from urllib.parse import urljoin


def crawl(client, *starts):
    """Follows links until each shape of page has been seen with each option. Returns each text by its address."""
    found, seen, waiting = {}, set(), ["/", *starts]
    while waiting:
        address = waiting.pop(0)
        path, _, query = re.sub(r"\d+", "0", address).partition("?")
        shapes = {address} if address in starts else {(path, option) for option in query.split("&")}
        if shapes <= seen or address.startswith("/static/"):
            continue
        seen |= shapes
        response = client.get(address, follow=True)
        assert response.status_code == 200, address
        if response["Content-Type"].startswith("text/html"):
            found[address] = response.text
            links = re.findall(r'<a [^>]*?href="([/?][^"#]*)', response.text)
            waiting += [urljoin(address, html.unescape(link)) for link in links]
    return found
