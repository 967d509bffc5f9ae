"""Start the service."""

import os
import socket
import tempfile
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from obligor.errors import SpecError, needs_extra
from obligor.execution.progress import step
from obligor.service.settings import TOKEN_VARIABLE, Settings


def prepare_server(settings: Settings, host: str, port: int, workers: int) -> Callable[[], None]:
    """Check the options and load the model. Returns a function that serves until it is stopped."""
    if not all(map(find_spec, ("fastapi", "uvicorn", "prometheus_client"))):
        raise SpecError(needs_extra("the service", "serve"))
    import uvicorn

    from obligor.service.app import SETTINGS_VARIABLE, create_app, is_loopback

    token = os.environ.get(TOKEN_VARIABLE)
    if not token and not is_loopback(host):
        raise SpecError(
            f"serving on {host} would let other machines ask for scores; first set {TOKEN_VARIABLE} to a secret"
        )
    try:
        socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET).close()
    except OSError as error:
        raise SpecError(f"cannot listen on {host}:{port}: {error.strerror}; choose another --host or --port") from None
    step("Loading the model and its tables")
    app = create_app(settings, token)
    run = partial(uvicorn.run, host=host, port=port, access_log=False)
    if workers == 1:
        return partial(run, app)

    def run_workers() -> None:
        with tempfile.TemporaryDirectory() as metrics:
            os.environ.update({SETTINGS_VARIABLE: settings.model_dump_json(), "PROMETHEUS_MULTIPROC_DIR": metrics})
            run("obligor.service.app:from_environment", factory=True, workers=workers, timeout_worker_healthcheck=600)

    return run_workers
