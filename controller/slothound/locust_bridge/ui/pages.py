"""Extends Locust's page: the client mix in its form, charts by client, the Slots tab, and each run's report.

The scripts in static/ get data as JSON and write it into the page as text.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import msgspec
from flask import Blueprint, Response, abort, jsonify, render_template, request, send_file
from locust.runners import STATE_INIT, STATE_RUNNING, STATE_SPAWNING, STATE_STOPPED
from locust.web import WebUI
from werkzeug.datastructures import ImmutableMultiDict

from slothound import clock
from slothound.errors import SlothoundError
from slothound.formatting import settings_text
from slothound.locust_bridge.ui import mix_form as mix
from slothound.locust_bridge.ui.access import refuse_other_sites, require_token
from slothound.locust_bridge.ui.run_manager import RunManager
from slothound.locust_bridge.ui.start_form import RunEnded, take_form
from slothound.locust_bridge.ui.start_request import host_text, launches
from slothound.text import one_line

_HEAD = '<link rel="stylesheet" href="slothound/static/page.css"><script type="module" src="slothound/static/page.js"></script>'  # noqa: E501


class Pages:
    def __init__(self, web_ui: WebUI, runs: RunManager, own_kinds: Mapping[str, str], base_path: str = "") -> None:
        app = web_ui.app
        assert app
        self._web_ui, self._runs, self._own_kinds = web_ui, runs, own_kinds
        self._locust: dict[str, Any] = dict(app.view_functions)
        # A refused user count, by its dialog. Locust closes that without showing why, so the tab asks us.
        self._refusal: dict[str | None, SlothoundError] = {}
        web_ui.userclass_picker_is_active = False  # the form has the mix
        refuse_other_sites(web_ui)
        require_token(web_ui)
        protect: Callable[[Any], Any] = web_ui.auth_required_if_enabled
        for view in (self.index, self.swarm, self.stop, self.request_stats):
            app.view_functions[f"locust.{view.__name__}"] = protect(view)
        static = Path(__file__).with_name("static")
        ours = Blueprint("slothound", __name__, static, url_prefix=f"{base_path.rstrip('/')}/slothound")
        for rule, own_view in {
            "/menu": self.menu,
            "/mix": self.mix,
            "/live": self.live,
            "/runs/<run_id>/report.html": self.report,
        }.items():
            ours.add_url_rule(rule, view_func=protect(own_view))
        app.register_blueprint(ours)

    def _state(self) -> str:
        """Locust's page stops asking as soon as it hears of any state but these four, and would never see the end."""
        runs, runner = self._runs, self._runs.environment.runner
        assert runner
        if runs.phase == "idle":
            return STATE_STOPPED if runs.runs else STATE_INIT
        return STATE_SPAWNING if runs.phase == "starting" or runner.state == STATE_SPAWNING else STATE_RUNNING

    def index(self) -> str:
        self._web_ui.update_template_args()
        arguments = self._web_ui.template_args
        own = {
            "state": self._state(),
            "host": self._runs.environment.host or host_text(self._runs.menu.given.base, self._runs.target),
            "extended_tabs": [*arguments.get("extended_tabs", []), {"title": "Slots", "key": "slots"}],
            "missing_host_warning": False,
            "override_host_warning": False,
            "is_host_required": True,
        }
        return render_template("index.html", template_args=arguments | own).replace("</head>", f"{_HEAD}</head>", 1)

    def swarm(self) -> Any:
        runs, form = self._runs, request.form
        self._refusal = {}
        try:
            checked = take_form(runs, form, self._own_kinds, from_browser="Origin" in request.headers)
        except SlothoundError as error:
            if "edit_dialog" in form:
                self._refusal = {form["edit_dialog"]: error}
            return jsonify(success=False, message=str(error))
        declared = self._web_ui.template_args["extra_options"]  # by the locustfile, for this form
        fields = [(key, value) for key, value in form.items(multi=True) if key in declared]
        profile = [("profile", one_line(form["profile"]))] if "profile" in form else []
        request.form = ImmutableMultiDict([*fields, *profile, *checked.items()])
        return self._locust["locust.swarm"]()

    def stop(self) -> Response:
        self._runs.stop(wait=False)
        return jsonify(success=True, message="Stopping")

    def request_stats(self) -> Response:
        view = self._locust["locust.request_stats"]
        if self._runs.phase != "loading":
            view.clear_cache()
        return jsonify(view().json | {"state": self._state()})

    def menu(self) -> Response:
        runs = self._runs
        scenarios = [
            {
                "name": name,
                "description": sweep.base.description,
                "cells": [settings_text(cell.settings) for cell in sweep.cells],
            }
            for name, sweep in runs.menu.sweeps.items()
        ]
        launched = launches(runs.menu.given.base, runs.target)
        return jsonify(scenarios=scenarios, unavailable=runs.menu.unavailable, launched=launched)

    def mix(self) -> Response:
        try:
            cell = self._runs.menu.cell(request.args.get("scenario"), request.args.get("cell"))
        except SlothoundError:
            abort(404)
        return jsonify(mix.describe(cell.scenario))

    def live(self) -> Response:
        runs, refusal = self._runs, self._refusal.get(request.args.get("dialog"))
        last = runs.runs[-1] if runs.runs else None
        current = isinstance(refusal, RunEnded) or runs.phase == "loading"
        view = {
            "phase": runs.phase,
            "note": "" if runs.phase == "idle" else runs.latest_note,
            "start": runs.latest_start,
            "refusal": str(refusal) if refusal and current else "",
            "runs": [run.view() for run in runs.runs],
            "findings": last.summary.findings if last and last.summary else [],
            "slots_view": last.slots_view.view(clock.now(), last.cell, invalid=last.invalid) if last else None,
            "series": last.series.view() if last and "series" in request.args and not last.invalid else None,
        }
        return Response(msgspec.json.encode(view), mimetype="application/json", headers={"Cache-Control": "no-store"})

    def report(self, run_id: str) -> Response:
        folders = [run.folder for run in self._runs.runs if run.folder and run.summary and run.folder.info.id == run_id]
        if not (folders and (path := folders[0].path / "report.html").is_file()):
            abort(404)
        return send_file(path.absolute())
