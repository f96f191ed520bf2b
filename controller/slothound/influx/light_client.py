"""Loads only the part of influxdb-client that writes.

Its packages' `__init__` files import some 400 modules, and numpy: 25 MB, where a whole watch may take 80.
"""

import sys
from importlib import import_module
from importlib.util import find_spec, module_from_spec

_ROOT = "influxdb_client"
_SKIPPED = ("", ".client", ".domain", ".service")
_EXPORTS = {
    "VERSION": ".version",
    "SigninService": ".service.signin_service",
    "SignoutService": ".service.signout_service",
}


def load_for_writing() -> None:
    """Call it before database.py is imported. A version of the client that is laid out otherwise then loads whole."""
    if _ROOT in sys.modules:
        return
    try:
        for package in _SKIPPED:
            if spec := find_spec(_ROOT + package):
                sys.modules[spec.name] = module_from_spec(spec)
        for name, module in _EXPORTS.items():
            setattr(sys.modules[_ROOT], name, getattr(import_module(module, _ROOT), name))
        import_module("slothound.influx.database")
    except (ImportError, AttributeError):
        for name in [name for name in sys.modules if name.partition(".")[0] == _ROOT]:
            del sys.modules[name]
