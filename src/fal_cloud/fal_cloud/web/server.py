"""The application, served from a thread of the cloud's process."""

import contextlib
import logging
import resource
import socket
import threading
from http import HTTPStatus

import uvicorn
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from fal_cloud.coordination.coordinator import Coordinator
from fal_cloud.errors import ConflictError, NotFoundError, NotRequestedError
from fal_cloud.fleet import Fleet
from fal_cloud.store import StoreError
from fal_cloud.web.auth_middleware import STATIC_PREFIX, AuthMiddleware, describe_storage_error
from fal_cloud.web.routes.fleet_routes import create_fleet_router
from fal_cloud.web.routes.frame_routes import create_frame_router, create_queue_router
from fal_cloud.web.routes.model_routes import create_model_router
from fal_cloud.web.routes.public_routes import STATIC_DIRECTORY, create_public_router
from fal_cloud.web.routes.robot_routes import create_robot_router
from fal_cloud.web.traffic_recorder import FLUSH_INTERVAL_SECONDS, TrafficRecorder
from fal_core.errors import InputError
from fal_core.utils.processes import Worker
from fal_core.version import VERSION

ERROR_STATUS_CODES = {
    NotFoundError: HTTPStatus.NOT_FOUND,
    NotRequestedError: HTTPStatus.FORBIDDEN,
    ConflictError: HTTPStatus.CONFLICT,
}

log = logging.getLogger(__name__)


class Server:
    """The HTTP server of `fleet`. The constructor binds the port, and `start` begins to serve."""

    def __init__(self, fleet: Fleet, coordinator: Coordinator) -> None:
        app = FastAPI(title="fal", version=VERSION, docs_url=None, redoc_url=None)
        self._traffic = TrafficRecorder(fleet.store)
        self._flush_worker = Worker("traffic", self._traffic.flush, FLUSH_INTERVAL_SECONDS)
        app.include_router(
            create_robot_router(fleet, coordinator, self._traffic, lambda: self._server.should_exit)
        )
        app.include_router(create_fleet_router(fleet, coordinator))
        for create_router in (
            create_public_router,
            create_queue_router,
            create_frame_router,
            create_model_router,
        ):
            app.include_router(create_router(fleet))
        # colcon's --symlink-install makes each file a symbolic link.
        app.mount(STATIC_PREFIX, StaticFiles(directory=STATIC_DIRECTORY, follow_symlink=True))
        app.exception_handler(InputError)(_handle_input_error)
        app.exception_handler(RequestValidationError)(_handle_validation_error)
        app.exception_handler(OSError)(_handle_storage_error)

        settings = fleet.config.server
        config = uvicorn.Config(
            AuthMiddleware(app, fleet, self._traffic),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=3,
            ssl_certfile=settings.tls_certificate and fleet.directory / settings.tls_certificate,
            ssl_keyfile=settings.tls_key and fleet.directory / settings.tls_key,
        )
        try:
            config.load()
        except OSError as error:
            raise InputError(f"cannot use server.tls_certificate and server.tls_key: {error}") from None
        self._server = uvicorn.Server(config)
        _raise_file_limit()
        listener = _create_listener(settings.host, settings.port)
        self._thread = threading.Thread(target=self._server.run, args=([listener],), name="http", daemon=True)

    def start(self) -> None:
        """Start the server thread and the periodic flush of traffic counts."""
        self._thread.start()
        self._flush_worker.start()

    def is_alive(self) -> bool:
        """Return whether the server thread is running."""
        return self._thread.is_alive()

    def stop(self) -> None:
        """Shut the server down, wait for its thread, and flush the traffic counts."""
        self._server.should_exit = True
        self._thread.join()
        self._flush_worker.stop()
        with contextlib.suppress(StoreError):  # only traffic counts are lost
            self._traffic.flush()


def _raise_file_limit() -> None:
    """Each robot keeps two connections open, and the default soft limit is 1,024 file descriptors."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


def _create_listener(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        raise InputError(
            f"cannot listen on server.host {host}, server.port {port}: {error.strerror}"
        ) from None
    # Connections inherit this. Without it, each small response waits 40 ms for a delayed ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _handle_input_error(_: Request, error: InputError) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, ERROR_STATUS_CODES.get(type(error), HTTPStatus.BAD_REQUEST))


def _handle_storage_error(request: Request, error: OSError) -> JSONResponse:
    status, detail = describe_storage_error(error)
    log.error("%s %r failed: %s", request.method, request.url.path, error)
    return JSONResponse({"detail": detail}, status)


def _handle_validation_error(_: Request, error: RequestValidationError) -> JSONResponse:
    problems = [f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in error.errors()[:5]]
    return JSONResponse({"detail": "; ".join(problems)}, HTTPStatus.BAD_REQUEST)
