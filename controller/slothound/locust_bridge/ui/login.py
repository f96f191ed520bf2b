"""The page's password. A page that more than this machine can reach always has one."""

import sys
from hmac import compare_digest
from secrets import token_urlsafe

from flask import Response, request
from locust.web import WebUI

from slothound.errors import BadInput
from slothound.security.listening import is_loopback
from slothound.security.secrets import secret

WEB_TOKEN = "SLOTHOUND_WEB_TOKEN"
MIN_LENGTH = 16


def require_token(web_ui: WebUI) -> None:
    """A browser asks for it as a password. Unlike a cookie, that is never sent to another port of the same host."""
    if not (token := _token(web_ui)):
        return

    def refuse_without_token() -> Response | None:
        given = request.authorization
        if given and compare_digest((given.token or given.password or "").encode(), token.encode()):
            return None
        text = f"This page needs a password, with any user name: {WEB_TOKEN}, or the one that was printed at start."
        return Response(text, 401, {"WWW-Authenticate": 'Basic realm="slothound"'}, mimetype="text/plain")

    assert web_ui.app
    web_ui.app.before_request(refuse_without_token)


def _token(web_ui: WebUI) -> str | None:
    if token := secret(WEB_TOKEN):
        if len(token) < MIN_LENGTH:
            raise BadInput(
                f"{WEB_TOKEN} is short enough to be guessed. Give it {MIN_LENGTH} characters or more, "
                "such as from `openssl rand -hex 16`."
            )
        print(f"The page asks for a password: give any user name, and the value of {WEB_TOKEN}.", file=sys.stderr)
        return token
    # Under any name, a web site could point its own name at this machine, and would then count as the page itself.
    exposed = not is_loopback(web_ui.host) or "*" in web_ui.allowed_hosts
    if web_ui.web_login or not exposed:
        return None
    token = token_urlsafe(18)
    # Not logged, since the log can be kept in a file.
    print(f"Others can reach the page, so it asks for a password. Give any user name, and: {token}", file=sys.stderr)
    return token
