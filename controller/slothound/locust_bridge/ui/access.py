"""Who can reach the page: where it listens, no other web site, and a password beyond this machine.

Locust lets any site read it, and checks only writes. Here every request must come to a name that this machine is known
by, which stops DNS rebinding, and from the page itself or a link to it. Programs such as curl are not affected.
"""

import sys
from hmac import compare_digest
from secrets import token_urlsafe
from urllib.parse import urlsplit

from flask import Response, request
from locust.web import WebUI

from slothound.errors import BadInput, CannotMeasure
from slothound.listening import is_loopback
from slothound.security.secrets import secret
from slothound.servers.launch.commands import free_port
from slothound.text import one_line

MAX_BODY_BYTES = 256 * 1024
_HEADERS = {
    "X-Frame-Options": "DENY",  # or a site could lay its own button over Start
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}
WEB_TOKEN = "SLOTHOUND_WEB_TOKEN"
MIN_TOKEN_CHARS = 16


def web_port(host: str, port: int) -> int:
    """`port`, or a free one for 0."""
    try:
        return free_port(host, port)
    except (CannotMeasure, OverflowError):
        raise CannotMeasure(
            f"The page cannot listen on {one_line(host)}:{port}. Is that in use, or not an address of this machine? "
            "Choose another --web-port or --web-host."
        ) from None


def refuse_other_sites(web_ui: WebUI) -> None:
    app = web_ui.app
    assert app
    app.debug = False
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES

    def check_request() -> Response | None:
        if not web_ui._is_allowed_host(request.host):
            text = "This page is not served under that name. Allow it with --web-allowed-hosts."
        elif request.endpoint == "locust.update_user":  # it would set any attribute of a user class
            text = "Clients are edited in the start form."
        else:
            text = "Other sites cannot use this page." if _from_another_site() else ""
        return Response(text, 403, mimetype="text/plain") if text else None

    def close_cors(response: Response) -> Response:
        for name in [name for name, _ in response.headers if name.lower().startswith("access-control-")]:
            del response.headers[name]
        response.headers.update(_HEADERS)
        return response

    app.before_request_funcs.setdefault(None, []).insert(0, check_request)
    app.after_request_funcs.setdefault(None, []).insert(0, close_cors)  # the first of these runs last


def _from_another_site() -> bool:
    headers = request.headers
    if "Origin" in headers and urlsplit(headers["Origin"]).netloc.lower() != request.host.lower():
        return True
    follows_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    return headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not follows_link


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
        if len(token) < MIN_TOKEN_CHARS:
            raise BadInput(
                f"{WEB_TOKEN} is short enough to be guessed. Give it {MIN_TOKEN_CHARS} characters or more, "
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
