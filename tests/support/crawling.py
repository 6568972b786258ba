import html
import re
from urllib.parse import urljoin


def crawl(client, *starts):
    """Follows every link, to one page of each shape and all `starts`. Returns each page's text by its address."""
    found, shapes, waiting = {}, set(), ["/", *starts]
    while waiting:
        address = waiting.pop(0)
        shape = address if address in starts else re.sub(r"\d+", "0", address)
        if shape in shapes or address.startswith("/static/"):
            continue
        shapes.add(shape)
        response = client.get(address, follow=True)
        assert response.status_code == 200, address
        if response["Content-Type"].startswith("text/html"):
            found[address] = response.text
            links = re.findall(r'<a [^>]*?href="([/?][^"#]*)', response.text)
            waiting += [urljoin(address, html.unescape(link)) for link in links]
    return found
