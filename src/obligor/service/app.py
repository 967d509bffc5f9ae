"""The service's HTTP routes."""

import gc
import hmac
import ipaddress
import json
import os
import re
import secrets
import time
from importlib.metadata import version
from typing import Any, Literal

import prometheus_client as prometheus
from fastapi import FastAPI, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from jinja2 import Environment, PackageLoader
from prometheus_client.multiprocess import MultiProcessCollector

from obligor.service import description
from obligor.service.scoring import ScoringService
from obligor.service.settings import MOST_BYTES, TOKEN_VARIABLE, Refusal, Settings

SETTINGS_VARIABLE = "OBLIGOR_SERVICE"
_QUICK_BYTES = 100_000  # A smaller request is scored at once. A larger one goes to a thread, so as not to block others.
_REFUSALS = {
    400: "The body is not JSON.",
    401: "The token is missing or wrong.",
    404: "No case has that id.",
    413: "The body is too large.",
    421: "The Host header names another machine.",
    422: "A field is absent or holds a value that cannot be used, or there are too many rows.",
    503: "A source or the log is unavailable.",
}


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_access(request: Request, token: str | None) -> None:
    if not token:
        # A web page could otherwise reach a local service by pointing its own name at 127.0.0.1.
        if not is_loopback(re.sub(r":\d+$", "", request.headers.get("host", "")).strip("[]")):
            raise Refusal(421, f"without {TOKEN_VARIABLE}, the service answers only to localhost")
    elif not hmac.compare_digest(request.headers.get("authorization", "").encode(), f"Bearer {token}".encode()):
        raise Refusal(401, "send the header Authorization: Bearer TOKEN")


async def _body(request: Request) -> bytes:
    too_large = Refusal(413, f"a request may be {MOST_BYTES // 2**20} MB; send it in parts")
    if int(request.headers.get("content-length", 0)) > MOST_BYTES:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BYTES:
            raise too_large
    return bytes(body)


def create_app(settings: Settings, token: str | None = None) -> FastAPI:
    service = ScoringService(settings)
    example = json.dumps(description.example(service), indent=1)
    service.warm_up(example.encode())
    # FastAPI's documentation pages are off because they load scripts from other hosts.
    app = FastAPI(title="Obligor", version=version("obligor"), docs_url=None, redoc_url=None)
    registry = prometheus.CollectorRegistry()
    answers = prometheus.Counter("obligor_requests", "Scoring requests, by status.", ["status"], registry=registry)
    seconds = prometheus.Histogram("obligor_request_seconds", "Time to answer a scoring request.", registry=registry)
    scores = prometheus.Histogram(
        "obligor_probability", "Scores given.", buckets=service.model.manifest.grades, registry=registry
    )
    refusals: dict[int | str, dict[str, Any]] = {
        code: {"model": description.ErrorBody, "description": words} for code, words in _REFUSALS.items()
    }
    page = Environment(loader=PackageLoader("obligor.service"), autoescape=True).get_template("page.html")

    @app.exception_handler(Refusal)
    def refuse(_: Request, refusal: Refusal) -> Response:
        answers.labels(refusal.status).inc()
        return JSONResponse(
            {"error": str(refusal)}, refusal.status, {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else None
        )

    @app.exception_handler(RequestValidationError)
    def refuse_query(request: Request, _: RequestValidationError) -> Response:
        return refuse(request, Refusal(422, "reasons: give true or false"))

    @app.post(
        "/score",
        response_model=description.Single | description.Batch,
        responses=refusals,
        openapi_extra={"requestBody": description.request_body(service)},
    )
    async def score(request: Request, reasons: Literal["true", "false"] = "true") -> Response:
        """Score one case, a batch, or a case of the service's own file by its id, from raw rows."""
        _check_access(request, token)
        body, started = await _body(request), time.perf_counter()
        if len(body) <= _QUICK_BYTES:
            answer = service.answer(body, reasons=reasons == "true")
        else:
            answer = await run_in_threadpool(service.answer, body, reasons=reasons == "true")
        answers.labels(200).inc()
        seconds.observe(time.perf_counter() - started)
        for each in answer.get("scores", [answer]):
            scores.observe(each["probability"])
        return JSONResponse(answer)

    @app.get("/health")
    async def health() -> dict[str, str]:
        """Answers once the model is loaded and warm."""
        return {"status": "ok", "model": service.model.hash}

    @app.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}} | refusals)
    async def metrics(request: Request) -> Response:
        """Prometheus metrics, summed over the workers."""
        _check_access(request, token)
        shown = registry
        if "PROMETHEUS_MULTIPROC_DIR" in os.environ:
            MultiProcessCollector(shown := prometheus.CollectorRegistry())
        return Response(prometheus.generate_latest(shown), media_type=prometheus.CONTENT_TYPE_LATEST)

    @app.get("/", include_in_schema=False)
    async def form() -> Response:
        nonce, ids = secrets.token_urlsafe(), service.plan.spec.cases.id if settings.cases else []
        html = page.render(ids=ids, example=example, needs_token=bool(token), nonce=nonce)
        policy = (
            f"default-src 'none'; connect-src 'self'; img-src data:; style-src 'nonce-{nonce}'; "
            f"script-src 'nonce-{nonce}'"
        )
        return HTMLResponse(html, headers={"Content-Security-Policy": policy})

    gc.freeze()  # What was loaded lives as long as the process, so the collector need never walk it again.
    return app


def from_environment() -> FastAPI:
    """Create the app in a worker process, from the settings that its parent put in the environment."""
    return create_app(Settings.model_validate_json(os.environ[SETTINGS_VARIABLE]), os.environ.get(TOKEN_VARIABLE))
