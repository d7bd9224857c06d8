"""A cable between two network namespaces that holds each packet back. Not every kernel has netem."""

import collections
import fcntl
import os
import select
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# From linux/if_tun.h.
TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
LONGEST_PACKET = 65535


@contextmanager
def ends(names: list[str], seconds: float) -> Iterator[None]:
    """Makes two devices. What one is given comes out of the other so many seconds later."""
    files = [os.open("/dev/net/tun", os.O_RDWR) for _ in names]
    for file, name in zip(files, names, strict=True):
        fcntl.ioctl(file, TUNSETIFF, struct.pack("16sH22x", name.encode(), IFF_TUN | IFF_NO_PI))
    stop, ask_to_stop = os.pipe()
    relay = threading.Thread(target=_relay, args=(files, seconds, stop))
    relay.start()
    try:
        yield
    finally:
        os.close(ask_to_stop)
        relay.join()
        for file in [*files, stop]:
            os.close(file)


def _relay(files: list[int], seconds: float, stop: int) -> None:
    other = dict(zip(files, files[::-1], strict=True))
    held: collections.deque[tuple[float, int, bytes]] = collections.deque()
    while True:
        timeout = max(held[0][0] - time.monotonic(), 0) if held else None
        ready, _, _ = select.select([*files, stop], [], [], timeout)
        if stop in ready:
            return
        for file in ready:
            held.append((time.monotonic() + seconds, other[file], os.read(file, LONGEST_PACKET)))
        while held and held[0][0] <= time.monotonic():
            _, file, packet = held.popleft()
            # An end that is down refuses it, as a cable would lose it.
            with suppress(OSError):
                os.write(file, packet)
