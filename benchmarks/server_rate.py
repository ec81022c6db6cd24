"""How much of a server's capacity an audit uses.

The server runs on loopback, takes 50 ms for each image file, and turns away a 17th request at once with a 429.
So it permits 320 queries a second. The audit has default options, apart from its attack.
"""

import argparse
import asyncio
import json
import multiprocessing
import re
import time
import zlib

import numpy as np

import feint

LATENCY, SLOTS, BAR = 0.05, 16, 0.95


def serve(pipe):
    """Sends its port, and after any message the start and end of each request that it answered."""
    spans, busy = [], 0

    async def handle(reader, writer):
        nonlocal busy
        while head := await reader.readline():
            head += await reader.readuntil(b"\r\n\r\n")
            picture = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head.lower())[1]))
            status, started = b"429 Too Many Requests", time.monotonic()
            if busy < SLOTS:
                status, busy = b"200 OK", busy + 1
                await asyncio.sleep(LATENCY)
                busy -= 1
                spans.append((started, time.monotonic()))
            body = json.dumps({"0": 1 - (doubt := zlib.crc32(picture) / 2**34), "1": doubt}).encode()
            writer.write(b"HTTP/1.1 %s\r\ncontent-length: %d\r\n\r\n%s" % (status, len(body), body))

    async def run():
        server = await asyncio.start_server(handle, "127.0.0.1", 0)
        pipe.send(server.sockets[0].getsockname()[1])
        await asyncio.to_thread(pipe.recv)
        pipe.send(spans)

    asyncio.run(run())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--budget", type=int, default=3000)
    parser.add_argument("--attack", default="square")
    options = parser.parse_args()
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve, args=(theirs,), daemon=True)
    server.start()
    images = np.random.default_rng(0).integers(0, 256, (options.images, 32, 32, 3), np.uint8)
    url = f"http://127.0.0.1:{ours.recv()}/predictions/model"
    result = feint.audit(
        url,
        images,
        np.zeros(len(images), int),
        attack=options.attack,
        classes=2,
        budget=options.budget,
        report_images=False,
    )
    ours.send("stop")
    spans = np.array(ours.recv())
    server.join()

    rate, permitted = len(spans) / np.ptp(spans), min(SLOTS, options.images) / LATENCY
    print(f"{rate:.0f} of {permitted:.0f} queries a second: {rate / permitted:.1%} (bar {BAR:.0%})")
    print(f"{len(spans):,} answered, {result.queries['retried']:,} retried, {np.diff(spans).mean() * 1e3:.1f} ms each")
    return int(rate < BAR * permitted)


if __name__ == "__main__":
    raise SystemExit(main())
