"""A WSGI application that sends the file "page" slowly, as a long download does."""

import os
import time
from collections.abc import Callable, Iterator

PIECE = 8192


def application(_environment: dict, start_response: Callable) -> Iterator[bytes]:
    headers = [("Content-Length", str(os.path.getsize("page"))), ("Worker", str(os.getpid()))]
    start_response("200 OK", headers)
    with open("page", "rb") as page:
        while piece := page.read(PIECE):
            yield piece
            time.sleep(0.005)
