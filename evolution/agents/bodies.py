"""Reads an HTTP answer within a time limit and a size limit."""

import time

import httpx2


class TooLong(Exception):
    pass


def read_body(response: httpx2.Response, *, deadline: float, limit: int) -> bytes:
    """A client's own time-out starts again with each byte, so it never ends a reply that trickles."""
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > limit:
            raise TooLong
        if time.monotonic() > deadline:
            raise httpx2.ReadTimeout("The reply did not end in time.")
    return bytes(body)
