"""Asks for one page until the file "../stop" appears, and fails if a request is not answered.

Each response names its process in the header "Worker". The file "answered" gets the paths.
"""

import argparse
import itertools
import os
import sys
import threading
import traceback
from collections import Counter
from http.client import HTTPConnection, HTTPResponse

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("address")
parser.add_argument("port", type=int)
parser.add_argument("page", help="a file with the expected body")
parser.add_argument("--connections", type=int, help="keep so many busy")
parser.add_argument("--workers", type=int, help="keep one busy with each of so many workers")
parser.add_argument("--idle-closes", type=int, default=0, help="how many the server may make")
parser.add_argument("--in-rounds", action="store_true", help="read once every answer has begun")
options = parser.parse_args()
thread_count = options.workers or options.connections

with open(options.page, "rb") as file:
    page = file.read()
serials = itertools.count()
idle_closes = threading.Semaphore(options.idle_closes)
answers: list[tuple[str, str]] = []
clients: dict[str, HTTPConnection] = {}
stopped = threading.Event()


def look_for_stop() -> None:
    if os.path.exists("../stop"):
        stopped.set()


this_round = threading.Barrier(thread_count if options.in_rounds else 1, look_for_stop)


def ask(connection: HTTPConnection, path: str) -> HTTPResponse:
    is_reused = connection.sock is not None
    try:
        connection.request("GET", path)
        return connection.getresponse()
    except ConnectionError:
        if not (is_reused and idle_closes.acquire(blocking=False)):
            raise
    connection.close()
    return ask(connection, path)


def keep_busy() -> None:
    connection = HTTPConnection(options.address, options.port)
    while not stopped.is_set():
        path = f"/page?{next(serials)}"
        response = ask(connection, path)
        worker = response.headers["Worker"]
        if worker not in clients:
            os.write(1, f"served by {worker}\n".encode())
        is_first = clients.setdefault(worker, connection) is connection
        this_round.wait()
        if response.status != 200 or response.read() != page:
            raise ValueError(f"the answer to {path} is wrong")
        answers.append((path, worker))
        # The kernel picks the worker by the client's port.
        if options.workers and not is_first:
            connection.close()
    connection.close()


def fail(arguments: threading.ExceptHookArgs) -> None:
    traceback.print_exception(arguments.exc_value)
    sys.stderr.flush()
    os._exit(1)


threading.excepthook = fail
threads = [threading.Thread(target=keep_busy) for _ in range(thread_count)]
for thread in threads:
    thread.start()
for thread in threads:
    thread.join()

with open("answered", "w") as file:
    file.writelines(f"{path}\n" for path, _ in answers)
print("answers from each worker:", dict(Counter(worker for _, worker in answers)))
