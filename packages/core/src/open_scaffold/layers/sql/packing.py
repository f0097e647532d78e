"""Compression that does not hold up the event loop."""

from anyio import to_thread

from open_scaffold.layers.stored_form import compress, decompress

_THREAD_FROM_BYTES = 256 * 1024


async def pack(data: bytes) -> bytes:
    if len(data) < _THREAD_FROM_BYTES:
        return compress(data)
    return await to_thread.run_sync(compress, data)


async def unpack(data: bytes, size: int) -> bytes:
    if size < _THREAD_FROM_BYTES:
        return decompress(data, size)
    return await to_thread.run_sync(decompress, data, size)
