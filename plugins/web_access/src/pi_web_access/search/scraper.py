"""A child process that runs one ddgs search. It reads a JSON request and writes the hits or an error as JSON."""

import json
import sys

from ddgs import DDGS
from ddgs.exceptions import DDGSException, TimeoutException


def run_search(query: str, count: int, recency: str | None, proxy: str | None) -> dict[str, object]:
    try:
        results = DDGS(proxy=proxy).text(query, max_results=count, timelimit=recency)
    except TimeoutException:
        return {"error": "The search engines did not answer in time."}
    except DDGSException:
        return {"error": "Either there are no hits, or the search engines blocked the request."}
    return {"hits": [{"title": hit["title"], "url": hit["href"], "snippet": hit["body"]} for hit in results]}


if __name__ == "__main__":
    json.dump(run_search(*json.load(sys.stdin.buffer)), sys.stdout)
