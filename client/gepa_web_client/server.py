"""One scenario's routes, with every failure turned into a Fault."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, unquote, urlencode

import urllib3

from gepa_web_client.deployment import Deployment, read_deployment
from gepa_web_client.errors import Conflict, Crashed, Fault, Invalid, NoChange, Refused, Unavailable
from gepa_web_client.processes import PerProcess

PRODUCTION = "production"
TIMEOUT_SECONDS = 30.0
APPLY_SECONDS = 600
ADVICE = {
    401: "Check GEPA_TOKEN.",
    403: "The token's role does not allow this.",
    404: "Check the name, GEPA_URL, and that the token has a role on the scenario.",
    407: "Check the user and password in the proxy's address.",
}


@dataclass(frozen=True)
class Fetched:
    deployment: Deployment
    body: bytes
    etag: str


@dataclass(frozen=True)
class Receipt:
    rejections: list[str]
    warnings: list[str]


class Server:
    def __init__(
        self,
        scenario: str,
        *,
        url: str | None = None,
        token: str | None = None,
        proxy: str | None = None,
        environment: str = PRODUCTION,
    ) -> None:
        self.scenario, self.environment = scenario, environment
        self.url = (os.environ.get("GEPA_URL", "") if url is None else url).strip().rstrip("/")
        self._token = (os.environ.get("GEPA_TOKEN", "") if token is None else token).strip()
        proxy = (os.environ.get("GEPA_PROXY", "") if proxy is None else proxy).strip()
        self._pools = PerProcess(lambda: _pool(proxy))

    def fetch(self, id: str | None = None, *, held: Fetched | None = None, timeout: float = TIMEOUT_SECONDS) -> Fetched:
        """The environment's variant, or the one named. Answers `held` itself while that is still right."""
        query = {"id": id} if id else {} if self.environment == PRODUCTION else {"environment": self.environment}
        route = f"variant?{urlencode(query)}" if query else "variant"
        headers = {"If-None-Match": held.etag} if held and held.etag else {}
        response = self._request("GET", route, headers, timeout)
        if held and response.status == 304:
            return held
        try:
            return Fetched(read_deployment(_document(response)), response.data, response.headers.get("ETag", ""))
        except ValueError:
            raise self._strange_answer() from None

    def send(self, route: str, reports: list[bytes], *, timeout: float) -> Receipt:
        """`route` is traces or scores, with any query, and each report is JSON already."""
        key = route.partition("?")[0].encode()
        match self.call("POST", route, b'{"%b":[%b]}' % (key, b",".join(reports)), timeout=timeout):
            case {"accepted": int(), "rejected": list(rejected)} as answer:
                return Receipt([str(row["reason"]) for row in rejected], list(map(str, answer.get("warnings", []))))
        raise self._strange_answer()

    def call(
        self,
        method: str,
        route: str,
        body: object = None,
        *,
        timeout: float = TIMEOUT_SECONDS,
        keys: Iterable[str] = (),
    ) -> dict[str, Any]:
        """Calls a route whose answer is a JSON object that has these `keys`."""
        sent = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        answer = _document(self._request(method, route, {"Content-Type": "application/json"}, timeout, sent))
        if not (isinstance(answer, dict) and answer.keys() >= set(keys)):
            raise self._strange_answer()
        return answer

    def _request(
        self, method: str, route: str, headers: dict[str, str], timeout: float, body: bytes | None = None
    ) -> urllib3.BaseHTTPResponse:
        """A route is under the scenario, unless it begins with a slash."""
        self._check_settings()
        path = route if route.startswith("/") else f"/scenarios/{quote(self.scenario, safe='')}/{route}".rstrip("/")
        try:
            response = self._pools.get().request(
                method,
                f"{self.url}/api/v1{path}",
                body=body,
                headers=headers | {"Authorization": f"Bearer {self._token}", "User-Agent": "gepa-web-client"},
                timeout=urllib3.Timeout(total=timeout),
                redirect=False,
            )
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise Unavailable(f"{self.url} cannot be reached ({error.__cause__ or error}).") from None
        if response.status >= 300 and response.status != 304:
            raise self._fault(response)
        return response

    def _check_settings(self) -> None:
        if not self.url.lower().startswith(("http://", "https://")):
            raise Refused("Set GEPA_URL to the server's address, beginning with http:// or https://.")
        # Checked here, since the error for a bad header would quote the token.
        if not (self._token and self._token.isascii() and self._token.isprintable()):
            raise Refused("Set GEPA_TOKEN to an API token, on one line.")

    def _fault(self, response: urllib3.BaseHTTPResponse) -> Fault:
        status, document = response.status, _document(response)
        detail = _worded(document.get("detail", "")) if isinstance(document, dict) else ""
        said = f"{self.url} answered {status}: {(detail or response.reason or 'no reason').rstrip('.')}."
        if status in ADVICE:
            return Refused(f"{said} {ADVICE[status]}")
        if status < 400:
            return Refused(f"{self.url} redirects to {response.headers.get('Location')}. Check GEPA_URL.")
        if isinstance(document, dict) and document.get("code") == "no_change":
            return NoChange(detail)
        if status in (413, 422) or (status == 400 and detail):
            return Invalid(detail or said)
        if status == 409:
            return Conflict(detail or said)
        return Crashed(said) if status == 500 else Unavailable(said)

    def _strange_answer(self) -> Fault:
        return Unavailable(f"{self.url} did not answer as gepa-web does. Check GEPA_URL, and any proxy before it.")


def _pool(proxy: str) -> urllib3.PoolManager:
    if not proxy:
        return urllib3.PoolManager(maxsize=2, retries=False)
    try:
        address = urllib3.util.parse_url(proxy)
        headers = urllib3.make_headers(proxy_basic_auth=unquote(address.auth)) if address.auth else None
        # Without the password, which an error would otherwise quote.
        return urllib3.ProxyManager(address._replace(auth=None).url, proxy_headers=headers, maxsize=2, retries=False)
    except ValueError:
        raise Refused("The proxy should be an address that begins with http:// or https://.") from None


def _worded(detail: Any) -> str:
    """A body of the wrong shape is answered with a list of faults, each with its place."""
    with suppress(TypeError, LookupError):
        return " ".join(f"{each['loc'][-1]}: {each['msg']}." for each in detail)
    return str(detail)


def _document(response: urllib3.BaseHTTPResponse) -> Any:
    try:
        return response.json()
    except ValueError:
        return None
