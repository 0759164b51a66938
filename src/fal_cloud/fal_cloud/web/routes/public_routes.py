"""Routes that need no token: the web app's page, signing in and out, and the health check."""

from http import HTTPStatus
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel

from fal_cloud.fleet import Fleet
from fal_cloud.web import sessions
from fal_cloud.web.auth_middleware import SESSION_PATH

STATIC_DIRECTORY = Path(__file__).parents[1] / "static"


class Credentials(BaseModel):
    """The secret of a sign-in link, or the operator token."""

    secret: str


def create_public_router(fleet: Fleet) -> APIRouter:
    """Return the routes of `auth_middleware.PUBLIC_PATHS`."""
    router = APIRouter(tags=["public"])
    cookie_name = sessions.get_cookie_name(fleet)

    @router.get("/", include_in_schema=False)
    def get_index_page() -> FileResponse:
        return FileResponse(STATIC_DIRECTORY / "index.html")

    @router.get("/health")
    def check_health() -> dict[str, str]:
        """The status is 200 if the database can be read, and otherwise 503."""
        if not fleet.store.is_readable():
            raise HTTPException(HTTPStatus.SERVICE_UNAVAILABLE, "the database cannot be read")
        return {"status": "ok"}

    @router.post(SESSION_PATH, status_code=204)
    def sign_in(body: Credentials, response: Response) -> None:
        """Exchanges the secret of a sign-in link, or the operator token, for a session cookie."""
        if (cookie := sessions.sign_in(fleet, body.secret.strip())) is None:
            raise HTTPException(
                HTTPStatus.UNAUTHORIZED, "this is neither the operator token nor a valid, unused link"
            )
        secure = fleet.config.server.address.startswith("https")
        response.set_cookie(
            cookie_name, cookie, sessions.SESSION_SECONDS, secure=secure, httponly=True, samesite="strict"
        )

    @router.delete(SESSION_PATH, status_code=204)
    def sign_out(request: Request, response: Response) -> None:
        """Revokes the session and deletes its cookie."""
        if sessions.is_signed_in(fleet, cookie := request.cookies.get(cookie_name, "")):
            sessions.sign_out(fleet, cookie)
        response.delete_cookie(cookie_name)

    return router
