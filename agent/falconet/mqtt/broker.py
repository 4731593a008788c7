"""The embedded broker's process: `-m falconet.mqtt.broker LISTENING_FD`."""

import asyncio
import socket
import sys
from functools import partial

from amqtt.broker import Broker

# amqtt's own defaults listen on every interface and log every packet.
SETTINGS = {
    "listeners": {"default": {"type": "external"}},
    "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
}


async def serve(listener: socket.socket) -> None:
    broker = Broker(SETTINGS)
    await broker.start()
    accept = partial(broker.stream_connected, listener_name="default")
    server = await asyncio.start_server(accept, sock=listener)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1]))))
