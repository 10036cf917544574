"""The `tabnova serve` command."""

import re
import socket
from typing import Annotated

from typer import Option

from tabnova.cli.display import print_diagnostic
from tabnova.cli.options import (
    DeviceOption,
    ModelArgument,
    PrecisionOption,
    QuantilesOption,
    load_model,
    parse_quantile_levels,
    require_extra,
)

_HOST_PATTERN = re.compile(r"((?:\*\.)?[\w.-]+|\[[\da-f:.]+\])(?::\d+)?", re.ASCII | re.IGNORECASE)


def serve(
    model_path: ModelArgument,
    port: Annotated[int, Option(min=0, max=65535, help="The TCP port. 0 selects any free port.")] = 8000,
    host: Annotated[
        str, Option(help="The address to listen on. 0.0.0.0 accepts remote clients, without authentication.")
    ] = "127.0.0.1",
    allowed_hosts: Annotated[
        list[str] | None,
        Option("--allow-host", metavar="NAME", help="A Host header to accept, such as a proxy's name. Repeatable."),
    ] = None,
    max_pending_requests: Annotated[
        int, Option("--max-pending", min=1, help="The number of unanswered requests at which new ones get 503.")
    ] = 100,
    quantiles: QuantilesOption = None,
    device: DeviceOption = "auto",
    precision: PrecisionOption = None,
) -> None:
    """Serve predictions over HTTP at POST /predict."""
    with require_extra("serve"):
        import uvicorn

        from tabnova.serving.app import create_app

    host_names = [_parse_host_name(value) for value in allowed_hosts or []]
    model, hardware = load_model(model_path, device, precision)
    quantile_levels = parse_quantile_levels(quantiles, model)
    with _bind_socket(host, port) as server_socket:
        bound_address, bound_port = server_socket.getsockname()[:2]
        app = create_app(model, hardware, quantile_levels, bound_address, host_names, max_pending_requests)
        url_host = f"[{bound_address}]" if server_socket.family == socket.AF_INET6 else bound_address
        url = f"http://{url_host}:{bound_port}"
        print_diagnostic(f"Serving {model_path} at {url}. POST records to /predict; see /openapi.json.")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([server_socket])


def _parse_host_name(value: str) -> str:
    """Return a value of `--allow-host` without its port, which the check of the Host header ignores."""
    match = _HOST_PATTERN.fullmatch(value)
    if match is None:
        raise ValueError(f"--allow-host takes a name such as models.example.com or *.example.com, but got {value!r}.")
    return match[1]


def _bind_socket(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        server_socket = socket.create_server((host, port), family=family)
    except OSError as error:
        raise ValueError(f"Cannot listen on {host}, port {port}: {error.strerror}. Change --port or --host.") from error
    # With Nagle's algorithm enabled, each response would wait 40 ms for a delayed ACK.
    server_socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return server_socket
