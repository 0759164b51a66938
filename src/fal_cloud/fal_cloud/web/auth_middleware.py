"""Checks each request's credentials, size and rate before its body is read, and counts robot traffic."""

from http import HTTPStatus

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fal_cloud.coordination import robots
from fal_cloud.fleet import Fleet
from fal_cloud.web import sessions
from fal_cloud.web.rate_limit import RateLimiter
from fal_cloud.web.traffic_recorder import TrafficRecorder
from fal_core.images.frames import MAX_FRAME_BYTES

ROBOT_PREFIX = "/api/robot"
STATIC_PREFIX = "/static"
SESSION_PATH = "/api/session"
PUBLIC_PATHS = ("/", "/health", SESSION_PATH)
ROBOT_REQUESTS_PER_SECOND, ROBOT_BURST = 50, 6000  # the burst fits the largest round's uploads
MAX_PUBLIC_BYTES = 4096
MAX_OPERATOR_BYTES = 2 << 20
# CSRF protection: another origin can send this header only after a CORS preflight, which is never granted.
APP_HEADER = "x-requested-with"
SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}

Rejection = tuple[HTTPStatus, str]

UNAUTHENTICATED: Rejection = (
    HTTPStatus.UNAUTHORIZED,
    "sign in, or send a valid token as 'Authorization: Bearer TOKEN'",
)
CROSS_SITE: Rejection = (HTTPStatus.FORBIDDEN, "a browser must send the header 'X-Requested-With: fal'")
RATE_LIMITED: Rejection = (
    HTTPStatus.TOO_MANY_REQUESTS,
    f"this robot is over the limit of {ROBOT_REQUESTS_PER_SECOND} requests per second",
)


def describe_storage_error(error: OSError) -> Rejection:
    """Return the status and message for a failure of the database or the blob store."""
    return HTTPStatus.SERVICE_UNAVAILABLE, f"the cloud cannot access its storage: {error.strerror or error}"


class AuthMiddleware:
    """Requires a robot token under `ROBOT_PREFIX`, and operator credentials on other private routes."""

    def __init__(self, app: ASGIApp, fleet: Fleet, traffic: TrafficRecorder) -> None:
        self._app = app
        self._traffic = traffic
        self._fleet = fleet
        self._rate_limiter = RateLimiter(ROBOT_REQUESTS_PER_SECOND, ROBOT_BURST)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_robot = scope["path"].startswith(f"{ROBOT_PREFIX}/")
        check = self._check_robot if is_robot else self._check_operator
        try:
            rejection = await run_in_threadpool(check, HTTPConnection(scope))
        except OSError as error:
            rejection = describe_storage_error(error)
        app = self._app if rejection is None else JSONResponse({"detail": rejection[1]}, rejection[0])
        await app(scope, receive, send if is_robot else _add_security_headers(send, scope["path"]))

    def _check_robot(self, request: HTTPConnection) -> Rejection | None:
        with self._fleet.store.read() as session:
            robot_name = robots.authenticate_robot(session, _get_bearer_token(request))
        if robot_name is None:
            return UNAUTHENTICATED
        if rejection := _check_size(request, MAX_FRAME_BYTES):
            return rejection
        if not self._rate_limiter.try_acquire(robot_name):
            return RATE_LIMITED
        request.state.robot = robot_name
        resource = request.scope["path"].removeprefix(f"{ROBOT_PREFIX}/").partition("/")[0]
        if resource != "version":  # `fal doctor` requests it, perhaps while the robot is not running
            request_bytes = _measure_head(request.scope) + _get_content_length(request)
            self._traffic.record_request(
                robots.TrafficKey(robot_name, for_next_round=resource not in ("frames", "rounds")),
                request_bytes,
            )
        return None

    def _check_operator(self, request: HTTPConnection) -> Rejection | None:
        fleet, path = self._fleet, request.scope["path"]
        is_public = path in PUBLIC_PATHS or path.startswith(f"{STATIC_PREFIX}/")
        if not sessions.is_operator_token(fleet, _get_bearer_token(request)):
            cookie = request.cookies.get(sessions.get_cookie_name(fleet), "")
            if not (is_public or sessions.is_signed_in(fleet, cookie)):
                return UNAUTHENTICATED
            if request.scope["method"] not in ("GET", "HEAD") and request.headers.get(APP_HEADER) != "fal":
                return CROSS_SITE
        return _check_size(request, MAX_PUBLIC_BYTES if is_public else MAX_OPERATOR_BYTES)


def _add_security_headers(send: Send, path: str) -> Send:
    # A frame that was deleted must not remain in a browser's cache.
    cache_control = "no-cache" if path.startswith(f"{STATIC_PREFIX}/") else "no-store"

    async def send_with_headers(message: Message) -> None:
        if message["type"] == "http.response.start":
            MutableHeaders(scope=message).update(SECURITY_HEADERS | {"Cache-Control": cache_control})
        await send(message)

    return send_with_headers


def _get_bearer_token(request: HTTPConnection) -> str:
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def _get_content_length(request: HTTPConnection) -> int:
    return int(request.headers.get("content-length", 0))


def _check_size(request: HTTPConnection, max_bytes: int) -> Rejection | None:
    if "transfer-encoding" in request.headers:
        return HTTPStatus.LENGTH_REQUIRED, "the request needs a Content-Length header"
    if _get_content_length(request) > max_bytes:
        return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"the request body is over the limit of {max_bytes} bytes"
    return None


def _measure_head(scope: Scope) -> int:
    """Return the size in bytes of the request line and headers, as sent."""
    request_line_bytes = (
        len(scope["method"])
        + len(scope["raw_path"])
        + len(scope["query_string"])
        + bool(scope["query_string"])
        + len("  HTTP/1.1\r\n")
    )
    return (
        request_line_bytes
        + sum(len(name) + len(value) + len(": \r\n") for name, value in scope["headers"])
        + 2
    )
