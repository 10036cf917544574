"""Queueing, cancellation and the Host check, tested on the ASGI application without a socket."""

import asyncio
import json
import threading
import weakref
from types import SimpleNamespace

import pytest
from helpers import make_orders

from tabnova.cli.serve import _parse_host_name
from tabnova.core.model.fitted_model import FittedModel
from tabnova.inference.hardware import Hardware
from tabnova.serving.app import create_app
from tabnova.serving.prediction_queue import PredictionQueue

BODY = make_orders(1).X.to_json(orient="records", date_format="iso").encode()
TIMEOUT_SECONDS = 60


@pytest.fixture
def make_app(fitted_classifier):
    return lambda **options: create_app(fitted_classifier._fitted_model, Hardware.resolve("cpu", "fp32"), **options)


async def post_request(app, host="127.0.0.1", disconnect=False):
    """With `disconnect`, the client closes the connection after it has sent the body."""
    events = asyncio.Queue()
    events.put_nowait({"type": "http.request", "body": BODY})
    if disconnect:
        events.put_nowait({"type": "http.disconnect"})
    messages = asyncio.Queue()
    headers = [(b"host", host.encode())]
    scope = {"type": "http", "method": "POST", "path": "/predict", "query_string": b"", "headers": headers}
    await app(scope, events.get, messages.put)
    start, body = messages.get_nowait(), messages.get_nowait()
    return SimpleNamespace(status=start["status"], headers=dict(start["headers"]), body=body["body"])


def test_disconnected_requests_are_dropped_and_a_full_queue_returns_503(make_app, monkeypatch):
    app = make_app(max_pending_requests=2)
    has_started, can_finish, calls = threading.Event(), threading.Event(), []
    predict_outputs = FittedModel.predict_outputs

    def predict_after_release(*arguments):
        calls.append(arguments)
        has_started.set()
        can_finish.wait(TIMEOUT_SECONDS)
        return predict_outputs(*arguments)

    async def send_requests():
        running = asyncio.create_task(post_request(app))
        await asyncio.to_thread(has_started.wait, TIMEOUT_SECONDS)
        for _ in range(5):
            assert (await post_request(app, disconnect=True)).status != 503
        competing = [asyncio.create_task(post_request(app)) for _ in range(2)]
        (rejected,), (queued,) = await asyncio.wait(competing, return_when=asyncio.FIRST_COMPLETED)
        can_finish.set()
        return await asyncio.gather(running, queued, rejected)

    monkeypatch.setattr(FittedModel, "predict_outputs", predict_after_release)
    running, queued, rejected = asyncio.run(send_requests())
    assert len(calls) == 2
    assert (running.status, queued.status, rejected.status) == (200, 200, 503)
    assert queued.body == running.body
    assert rejected.headers[b"retry-after"] == b"1"
    assert "2 pending requests" in json.loads(rejected.body)["detail"][0]["msg"]
    assert asyncio.run(post_request(app)).status == 200


def test_cancelled_call_is_freed_before_its_turn():
    queue = PredictionQueue(2)
    can_finish, argument = threading.Event(), threading.Event()
    reference = weakref.ref(argument)
    queue.submit(lambda: can_finish.wait(TIMEOUT_SECONDS))
    queue.submit(argument.set).cancel()
    del argument
    is_freed = reference() is None
    can_finish.set()
    assert is_freed


@pytest.mark.parametrize("bound_address", ["127.0.0.1", "0.0.0.0"])
def test_allowed_hosts_are_accepted_and_others_are_rejected(make_app, bound_address):
    allowed_hosts = [_parse_host_name(value) for value in ("Models.example.test:8443", "*.internal.test")]
    app = make_app(bound_address=bound_address, allowed_hosts=allowed_hosts)
    expected = {"models.example.test": 200, "a.internal.test:80": 200, "localhost": 200, "example.test": 400}
    assert {host: asyncio.run(post_request(app, host)).status for host in expected} == expected


@pytest.mark.parametrize("value", ["https://models.example.test", "a*.test", "a.test,b.test"])
def test_invalid_allowed_host_is_rejected(run_cli, tmp_path, value):
    (tmp_path / "model").touch()
    assert "--allow-host takes a name" in run_cli("serve", tmp_path / "model", "--allow-host", value).err
