"""The routes under `/simulated`: read the truth, and change faults and settings while running."""

from collections.abc import Callable
from typing import Protocol

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from sidecar.config.convert import SettingError
from sidecar.demo.engine_reply import error_response, json_response
from sidecar.demo.engine_settings import EngineFaults, EngineSettings
from sidecar.demo.engine_truth import TruthLog


class Controls(Protocol):
    truth: TruthLog

    @property
    def faults(self) -> EngineFaults: ...

    @property
    def settings(self) -> EngineSettings: ...

    def set_faults(self, /, **changes: object) -> None: ...

    def clear_faults(self) -> None: ...

    def kill_core(self) -> None: ...

    def configure(self, /, **changes: object) -> None: ...


def control_routes(engine: Controls) -> list[web.RouteDef]:
    async def one_request(request: web.Request) -> web.Response:
        truth = engine.truth.get(request.match_info["id"])
        if truth is None:
            return error_response(404, "No request with that id is in the history.")
        return json_response(truth)

    async def clear_faults(request: web.Request) -> web.Response:
        engine.clear_faults()
        return json_response(engine.faults)

    async def kill_core(request: web.Request) -> web.Response:
        engine.kill_core()
        return json_response({})

    return [
        web.get(
            "/simulated/requests", _show(lambda: {"requests": [*reversed(list(engine.truth))]})
        ),
        web.get("/simulated/requests/{id}", one_request),
        web.get("/simulated/faults", _show(lambda: engine.faults)),
        web.post("/simulated/faults", _change(engine.set_faults, lambda: engine.faults)),
        web.delete("/simulated/faults", clear_faults),
        web.post("/simulated/kill", kill_core),
        web.get("/simulated/settings", _show(lambda: engine.settings)),
        web.post("/simulated/settings", _change(engine.configure, lambda: engine.settings)),
    ]


def _show(read: Callable[[], object]) -> Handler:
    async def handler(request: web.Request) -> web.Response:
        return json_response(read())

    return handler


def _change(apply: Callable[..., None], read: Callable[[], object]) -> Handler:
    async def handler(request: web.Request) -> web.Response:
        try:
            apply(**msgspec.json.decode(await request.read(), type=dict[str, object]))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            return error_response(400, f"Invalid request body: {error}")
        except SettingError as error:
            return error_response(400, f"{error.at[0]}: {error}")
        return json_response(read())

    return handler
