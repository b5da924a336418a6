"""An HTTP server that takes the requests of `mlflow models serve`, and says why it refuses one."""

import asyncio
import logging
import socket

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route

from paracap.data_shards.common.errors import UserError, is_out_of_memory
from paracap.trainer.inference.request_bodies import read_csv, read_json
from paracap.trainer.inference.serving import ServedCaptioner

log = logging.getLogger(__name__)

_READERS = {"application/json": read_json, "text/csv": read_csv}


def _refusal(status: int, message: str) -> Response:
    code = "BAD_REQUEST" if status < 500 else "INTERNAL_ERROR"
    text = message.encode(errors="backslashreplace").decode()
    return JSONResponse({"error_code": code, "message": text}, status)


async def _read_body(request: Request, most: int) -> bytearray | None:
    """Return the body, or None as soon as it is known to have over `most` bytes."""
    if int(request.headers.get("content-length", 0)) > most:
        return None
    body = bytearray()
    async for piece in request.stream():
        body += piece
        if len(body) > most:
            return None
    return body


def build_app(model: ServedCaptioner, most_megabytes: int) -> Starlette:
    turn = asyncio.Lock()

    async def answer(request: Request) -> Response:
        kind = request.headers.get("content-type", "").partition(";")[0].strip().lower()
        if kind not in _READERS:
            return _refusal(415, f"Send the request with Content-Type {' or '.join(_READERS)}.")
        if (body := await _read_body(request, most_megabytes * 10**6)) is None:
            fix = "Send fewer or smaller photos."
            return _refusal(413, f"This server's limit is {most_megabytes:,} MB a request. {fix}")
        photos, params = _READERS[kind](body)
        del body
        model.check(len(photos), params)  # A refusal does not wait for its turn.
        async with turn:
            if await request.is_disconnected():
                raise ClientDisconnect
            captions = await run_in_threadpool(model.predict, photos, params)
        return JSONResponse({"predictions": captions})

    async def invocations(request: Request) -> Response:
        try:
            return await answer(request)
        except (UserError, ClientDisconnect) as error:
            return _refusal(400, str(error))
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            return _refusal(503, "The server is out of memory. Send fewer or smaller photos.")

    async def ping(request: Request) -> Response:
        return PlainTextResponse("\n")

    routes = [Route(path, ping) for path in ("/ping", "/health")]
    return Starlette(routes=[*routes, Route("/invocations", invocations, methods=["POST"])])


def bind(host: str, port: int) -> socket.socket:
    """Take the address, and accept nothing yet."""
    try:
        family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, socket.IPPROTO_TCP)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}, port {port} ({error.strerror}). Change --host or --port."
        ) from None
    return listener


def serve(app: Starlette, listener: socket.socket) -> None:
    """Answer requests until a signal comes."""
    listener.listen()
    host, port = listener.getsockname()[:2]
    log.info(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port}/invocations")
    uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
