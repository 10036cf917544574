"""The HTTP API, tested over a loopback socket against `tabnova serve` in a subprocess."""

import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pandas as pd
import pytest
import uvicorn
from helpers import make_orders

from tabnova.benchmark.speed.timing import run_server
from tabnova.cli.options import load_model
from tabnova.serving.app import MAX_BODY_BYTES, create_app

pytestmark = pytest.mark.slow

X = make_orders(24, seed=1).X
RECORDS = json.loads(X.to_json(orient="records", date_format="iso"))
TIMEOUT_SECONDS = 60


@pytest.fixture(scope="module")
def port(fitted_regressor, tmp_path_factory):
    model_path = tmp_path_factory.mktemp("server") / "model"
    fitted_regressor.save(model_path)
    with run_server(model_path, "--quantiles", "0.1,0.9") as (port, _):
        yield port


@contextmanager
def serve_in_thread(model_path):
    """Serve a model from this process and yield the port. A second subprocess would spend seconds importing torch."""
    server = uvicorn.Server(uvicorn.Config(create_app(*load_model(model_path, "cpu", None)), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as server_socket, ThreadPoolExecutor(1) as executor:
        executor.submit(server.run, [server_socket])
        try:
            yield server_socket.getsockname()[1]
        finally:
            server.should_exit = True


def send_request(port, body=None, path="/predict", headers=()):
    """POST `body`, or GET if it is None. Return the status code and the response body, decoded if it is JSON."""
    content = json.dumps(body) if isinstance(body, list | dict) else body
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=TIMEOUT_SECONDS)) as connection:
        connection.request("GET" if body is None else "POST", path, content, dict(headers))
        response = connection.getresponse()
        is_json = response.headers["content-type"] == "application/json"
        return response.status, json.load(response) if is_json else response.read()


def get_predict_operation(port):
    _, openapi = send_request(port, path="/openapi.json")
    return openapi["paths"]["/predict"]["post"]


def test_predictions_match_python_api(port, fitted_regressor):
    status_code, predictions = send_request(port, [{**record, "id": 7} for record in RECORDS])
    assert status_code == 200
    assert list(predictions[0]) == ["prediction", "quantile_0.1", "quantile_0.9"]
    assert [row["prediction"] for row in predictions] == pytest.approx(fitted_regressor.predict(X), abs=1e-4)
    expected_quantiles = fitted_regressor.predict_quantiles(X, 0.9)[:, 0]
    assert [row["quantile_0.9"] for row in predictions] == pytest.approx(expected_quantiles, abs=1e-4)


def test_empty_list_and_all_null_record_are_accepted(port):
    assert send_request(port, []) == (200, [])
    assert send_request(port, [dict.fromkeys(X)])[0] == 200


def test_health_reports_task_and_target(port):
    assert send_request(port, path="/health") == (200, {"status": "ok", "task": "regression", "target": "tip"})


def test_classifier_response_and_schema_contain_date_labels(make_classifier, orders, tmp_path):
    y = pd.to_datetime(orders.mood.map({"happy": "2020-01-01", "sad": "2020-01-02"}))
    model = make_classifier().fit(orders.X, y)
    model.save(tmp_path / "model")
    with serve_in_thread(tmp_path / "model") as port:
        _, predictions = send_request(port, RECORDS)
        operation = get_predict_operation(port)
    assert pd.to_datetime([row["prediction"] for row in predictions]).tolist() == list(model.predict(X))
    record_schema = operation["responses"]["200"]["content"]["application/json"]["schema"]["items"]
    assert predictions[0]["prediction"] in record_schema["properties"]["prediction"]["enum"]
    assert record_schema["required"] == list(predictions[0])


def test_request_schema_lists_model_columns(port):
    record_schema = get_predict_operation(port)["requestBody"]["content"]["application/json"]["schema"]["items"]
    assert record_schema["required"] == list(X)
    assert record_schema["properties"]["price"]["type"][0] == "number"
    assert record_schema["properties"]["review"]["type"][0] == "string"


def test_concurrent_requests_match_sequential_requests(port):
    expected = [send_request(port, [record]) for record in RECORDS]
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(lambda record: send_request(port, [record]), RECORDS)) == expected


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("price", "cheap"),
        ("price", "3 kg"),
        ("bought", "soon"),
        ("bought", 1639699200000),
        ("review", {"a": 1}),
        ("items", [1]),
    ],
)
def test_invalid_value_returns_record_index_and_field(port, field, value):
    status_code, response = send_request(port, [RECORDS[0], {**RECORDS[1], field: value}])
    assert status_code == 422
    assert response["detail"][0]["loc"] == ["body", 1, field]


@pytest.mark.parametrize(
    ("body", "expected_status_code", "expected_message"),
    [
        pytest.param([{"review": "fine"}], 422, "lacks the field 'bought'", id="missing field"),
        pytest.param(RECORDS[0], 422, "in a list", id="not a list"),
        pytest.param([3], 422, "Record 0", id="not an object"),
        pytest.param("[{", 400, "not JSON", id="truncated"),
        pytest.param(b"\xff\xfe\xfd", 400, "not JSON", id="invalid encoding"),
        pytest.param("[" * 100_000, 400, "not JSON", id="deep nesting"),
        pytest.param([{}] * 10_001, 413, "10,000", id="too many records"),
    ],
)
def test_invalid_body_is_rejected(port, body, expected_status_code, expected_message):
    status_code, response = send_request(port, body)
    assert status_code == expected_status_code
    assert expected_message in response["detail"][0]["msg"]


def test_surrogates_long_text_and_extreme_numbers_are_accepted(port):
    record = {**RECORDS[0], "review": "\ud800\x00" + "long " * 50_000, "price": float("nan"), "items": 1e300}
    assert send_request(port, [record])[0] == 200


def test_oversized_body_is_rejected_before_it_is_fully_sent(port):
    assert send_request(port, b"", headers={"content-length": str(MAX_BODY_BYTES + 1)})[0] == 413
    with socket.create_connection(("127.0.0.1", port), TIMEOUT_SECONDS) as connection:
        connection.sendall(b"POST /predict HTTP/1.1\r\nhost: localhost\r\ntransfer-encoding: chunked\r\n\r\n")
        connection.sendall(b"%x\r\n" % (2 * MAX_BODY_BYTES) + b" " * (MAX_BODY_BYTES + 1))
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


def test_loopback_server_rejects_other_host_header(port):
    assert send_request(port, path="/health", headers={"host": "example.test"})[0] == 400


def test_port_in_use_exits_with_one_line_error(run_cli, port, fitted_classifier, tmp_path):
    fitted_classifier.save(tmp_path / "model")
    result = run_cli("serve", tmp_path / "model", "--port", port)
    assert result.code == 1
    assert result.err.count("\n") == 1
    assert "Change --port" in result.err
