"""Keeps other web sites away from the page.

Locust lets any site read it, and checks only writes. Here every request must come to a name that this machine is known
by, which stops DNS rebinding, and from the page itself or a link to it. Programs such as curl are not affected.
"""

from urllib.parse import urlsplit

from flask import Response, request
from locust.web import WebUI

MAX_BODY_BYTES = 256 * 1024
_HEADERS = {
    "X-Frame-Options": "DENY",  # or a site could lay its own button over Start
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
}


def guard(web_ui: WebUI) -> None:
    app = web_ui.app
    assert app
    app.debug = False
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES

    def refuse_strangers() -> Response | None:
        if not web_ui._is_allowed_host(request.host):
            return _refusal("This page is not served under that name. Allow it with --web-allowed-hosts.")
        if request.endpoint == "locust.update_user":  # it would set any attribute of a user class
            return _refusal("Clients are edited in the start form.")
        return _refusal("Other sites cannot use this page.") if _from_another_site() else None

    def close_cors(response: Response) -> Response:
        for name in [name for name, _ in response.headers if name.lower().startswith("access-control-")]:
            del response.headers[name]
        response.headers.update(_HEADERS)
        return response

    app.before_request_funcs.setdefault(None, []).insert(0, refuse_strangers)
    app.after_request_funcs.setdefault(None, []).insert(0, close_cors)  # the first of these runs last


def _from_another_site() -> bool:
    headers = request.headers
    if "Origin" in headers and urlsplit(headers["Origin"]).netloc.lower() != request.host.lower():
        return True
    follows_link = request.method == "GET" and headers.get("Sec-Fetch-Dest") == "document"
    return headers.get("Sec-Fetch-Site") in ("cross-site", "same-site") and not follows_link


def _refusal(text: str) -> Response:
    return Response(text, 403, mimetype="text/plain")
