"""Providers' list prices, from the copy that genai-prices ships. It reads the date, and never the network."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

DOLLARS = ("$", "US$", "USD")
# Small enough to stay in the lowest tier of a price that rises with the length of a request.
TOKENS = 1000


@lru_cache(maxsize=256)
def list_price(url: str, model: str) -> dict[str, float] | None:
    """Returns dollars for a million tokens. Only the provider's own address counts, since anyone can use a name."""
    if not url.startswith("https://"):
        return None
    # It takes a tenth of a second to import, which a scenario with prices of its own never needs.
    from genai_prices import Usage, calc_price

    def dearest(part: str, **usage: Any) -> float:
        # Some providers charge less at night.
        hours = (datetime.now(UTC).replace(hour=hour) for hour in range(0, 24, 2))
        prices = (calc_price(Usage(**usage), model, provider_api_url=url, genai_request_timestamp=at) for at in hours)
        return float(max(getattr(price, part) for price in prices) * 1_000_000 / TOKENS)

    try:
        rates = {
            "input": dearest("input_price", input_tokens=TOKENS),
            "output": dearest("output_price", output_tokens=TOKENS),
            "cached_input": dearest("input_price", input_tokens=TOKENS, cache_read_tokens=TOKENS),
        }
    except (LookupError, ValueError):
        return None
    # The library also lists models whose price it does not know.
    return rates if any(rates.values()) else None
