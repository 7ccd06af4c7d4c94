"""echo.py server|client ADDRESS PORT: an asyncio echo server, and a client for it."""

import asyncio
import sys


async def echo(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(1 << 16):
        writer.write(data)
        await writer.drain()
    writer.close()


async def server(address: str, port: int) -> None:
    listener = await asyncio.start_server(echo, address, port)
    await listener.serve_forever()


async def client(address: str, port: int) -> None:
    reader, writer = await asyncio.open_connection(address, port)
    writer.write(sys.stdin.buffer.read())
    writer.write_eof()
    sys.stdout.buffer.write(await reader.read())
    writer.close()


if __name__ == "__main__":
    role, address, port = sys.argv[1:]
    asyncio.run({"server": server, "client": client}[role](address, int(port)))
