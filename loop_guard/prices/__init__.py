"""What a call costs: by the provider's own word, the policy's `[prices]`, or the price list.

`book` decides which of them applies. `listed` reads genai-prices' data into a `Price`, whose
arithmetic is in integers and takes microseconds. `unlisted` has the published rates that the list lacks,
and `tools` prices what the provider runs beside the model.
"""

from loop_guard.prices.book import PRICE_FILE, PriceBook, unpriced_hint
from loop_guard.prices.price import Cost, Price

__all__ = ["PRICE_FILE", "Cost", "Price", "PriceBook", "unpriced_hint"]
