"""Shows that the inspector's pages cost the same in any store, but for a full search.

    python -m benchmarks.inspector [size ...]

The stores are those of scale.py. Each figure is the least CPU time of five requests, in
milliseconds, for the server and the client together.
"""

import json
import tempfile
import time
from pathlib import Path
from timeit import repeat

import httpx

import turnstate
from benchmarks.scale import records, sizes_asked
from turnstate.ui import running


def measure(size, path):
    pages = {
        "list": "",
        "search": "find?q=user+7",
        "user": "user?user=user+7",
        "long, newest": "conversation?id=long",
        "long, middle": f"conversation?id=long&at={size // 4}",
        "long, jump": f"jump?id=long&message={size // 3}",
        "search in full": "find?q=nowhere",
    }
    with turnstate.open(path).sync as store:
        store.restore(map(json.dumps, records(size)))
        options = {"trust_env": False, "follow_redirects": True, "timeout": None}
        with running(store) as url, httpx.Client(base_url=url, **options) as client:
            for name, address in pages.items():

                def get(address=address):
                    client.get(address).raise_for_status()

                seconds = min(repeat(get, timer=time.process_time, repeat=5, number=1))
                print(f"{size:>8,}  {name:<14}{seconds * 1000:>6.0f} ms", flush=True)


if __name__ == "__main__":
    for size in sizes_asked(__doc__, [2_000, 50_000]):
        with tempfile.TemporaryDirectory() as folder:
            measure(size, Path(folder, "scale.db"))
