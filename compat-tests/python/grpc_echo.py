"""grpc_echo.py server|load ADDRESS:PORT: a gRPC echo, called until the file "../stop" appears."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc


def server(address: str) -> None:
    def echo(request: bytes, _context: grpc.ServicerContext) -> bytes:
        return b"%d " % os.getpid() + request

    methods = {"Echo": grpc.unary_unary_rpc_method_handler(echo)}
    handler = grpc.method_handlers_generic_handler("compat", methods)
    service = grpc.server(ThreadPoolExecutor(2), [handler])
    service.add_insecure_port(address)
    service.start()
    service.wait_for_termination()


def load(address: str) -> None:
    count = 0
    with grpc.insecure_channel(address, [("grpc.enable_retries", 0)]) as channel:
        echo = channel.unary_unary("/compat/Echo")
        while not os.path.exists("../stop"):
            count += 1
            request = b"%8d" % count * 4096
            worker, reply = echo(request).split(b" ", 1)
            if reply != request:
                sys.exit(f"answer {count} is wrong")
            if count == 1:
                print("served by", int(worker), flush=True)
    print(count, "answers")


if __name__ == "__main__":
    role, address = sys.argv[1:]
    {"server": server, "load": load}[role](address)
