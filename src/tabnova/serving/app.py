"""The FastAPI application of the prediction server."""

import asyncio
import ipaddress
import json
from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from http import HTTPStatus
from typing import Any

import pyarrow as pa
from fastapi import FastAPI, Request, Response
from fastapi.encoders import jsonable_encoder
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import ClientDisconnect

from tabnova.core.model.fitted_model import FittedModel
from tabnova.core.table.drift import DriftMonitor
from tabnova.core.utils.version import __version__
from tabnova.inference.hardware import Hardware
from tabnova.serving.openapi import build_request_body, build_responses
from tabnova.serving.prediction_queue import PredictionQueue, QueueFullError
from tabnova.serving.records import RequestError, parse_records

MAX_BODY_BYTES = 10_000_000
_RETRY_AFTER_SECONDS = 1
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")


def create_app(
    model: FittedModel,
    hardware: Hardware,
    quantile_levels: Sequence[float] = (),
    bound_address: str = "127.0.0.1",
    allowed_hosts: Sequence[str] = (),
    max_pending_requests: int = 100,
) -> FastAPI:
    """Create an application with the routes `POST /predict`, `GET /health` and `GET /openapi.json`.

    Parameters
    ----------
    model : FittedModel
        The model to serve.
    hardware : Hardware
        The device and precision to predict with.
    quantile_levels : sequence of float, default=()
        The quantile levels to add to each regression prediction.
    bound_address : str, default="127.0.0.1"
        The IP address that the server listens on.
    allowed_hosts : sequence of str, default=()
        Names to accept in the Host header, besides the loopback names and `bound_address`. The header is not checked
        if there are none and `bound_address` is not a loopback address.
    max_pending_requests : int, default=100
        The number of running and queued predictions at which further requests get the status 503.

    Returns
    -------
    FastAPI
    """
    # The interactive documentation pages are disabled because they load scripts from other hosts.
    app = FastAPI(title="tabnova", version=__version__, docs_url=None, redoc_url=None)
    if allowed_hosts or ipaddress.ip_address(bound_address).is_loopback:
        # Without this check, any web page could reach the server through DNS rebinding.
        hosts = [*_LOOPBACK_HOSTS, bound_address, *allowed_hosts]
        app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts, www_redirect=False)
    queue = PredictionQueue(max_pending_requests)

    def predict_records(records: Any) -> list[dict[str, Any]]:
        table = parse_records(records, model.schema)
        outputs = model.predict_outputs(table, hardware, DriftMonitor(model.schema))
        return list(pa.table(model.build_output_columns(outputs, quantile_levels)).to_pylist())

    def process_body(body: bytes) -> Response:
        return _build_json_response(predict_records(_decode_json(body)))

    # The first prediction is slow, so run it before serving. Its keys are the fields of the response schema.
    null_record = dict.fromkeys(column.name for column in model.schema.used_columns)
    (warmup_prediction,) = queue.submit(partial(predict_records, [null_record])).result()

    # Route names determine the OpenAPI operation IDs, which generated clients depend on.
    @app.post(
        "/predict",
        name="predict",
        description=f"Predicts {model.target.name!r} for each record. The body is limited to {MAX_BODY_BYTES:,} bytes.",
        openapi_extra={"requestBody": build_request_body(model.schema)},
        responses=build_responses(model.target, list(warmup_prediction)),
    )
    async def handle_prediction(request: Request) -> Response:
        try:
            future = queue.submit(partial(process_body, await _read_body(request)))
            return await _wait_unless_disconnected(future, request)
        except QueueFullError as error:
            response = _build_error_response(RequestError(str(error), status_code=HTTPStatus.SERVICE_UNAVAILABLE))
            response.headers["Retry-After"] = str(_RETRY_AFTER_SECONDS)
            return response
        except ClientDisconnect:
            return Response(status_code=HTTPStatus.BAD_REQUEST)
        except RequestError as error:
            return _build_error_response(error)
        except ValueError as error:
            return _build_error_response(RequestError(str(error)))

    @app.get("/health", name="health")
    async def get_health() -> dict[str, str]:
        return {"status": "ok", "task": model.target.task, "target": model.target.name}

    return app


async def _wait_unless_disconnected(future: Future[Response], request: Request) -> Response:
    """Return the result of `future`. If the client disconnects first, cancel it and raise `ClientDisconnect`."""
    result = asyncio.wrap_future(future)
    # After the body, the only message is http.disconnect.
    disconnect: asyncio.Future[Any] = asyncio.ensure_future(request.receive())
    try:
        await asyncio.wait([result, disconnect], return_when=asyncio.FIRST_COMPLETED)
        if not result.done():
            raise ClientDisconnect
        return result.result()
    finally:
        disconnect.cancel()
        future.cancel()  # no effect once the prediction has started
        result.cancel()


async def _read_body(request: Request) -> bytes:
    _check_body_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        _check_body_size(len(body))  # a chunked request has no Content-Length
    return bytes(body)


def _check_body_size(byte_count: int) -> None:
    if byte_count > MAX_BODY_BYTES:
        raise RequestError(
            f"The request body exceeds the limit of {MAX_BODY_BYTES:,} bytes. Send fewer records per request.",
            status_code=HTTPStatus.CONTENT_TOO_LARGE,
        )


def _decode_json(body: bytes) -> Any:
    try:
        return json.loads(body)
    except (ValueError, RecursionError) as error:
        raise RequestError(f"The request body is not JSON: {error}.", status_code=HTTPStatus.BAD_REQUEST) from error


def _build_error_response(error: RequestError) -> Response:
    """Return `error` in the format of FastAPI's validation errors."""
    return _build_json_response({"detail": [{"loc": ["body", *error.location], "msg": str(error)}]}, error.status_code)


def _build_json_response(content: Any, status_code: HTTPStatus = HTTPStatus.OK) -> Response:
    return Response(json.dumps(content, default=jsonable_encoder), status_code, media_type="application/json")
