"""Serves the page's own files, under a policy that lets the browser load nothing else."""

from importlib.resources import files

from aiohttp import web

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


class Files:
    """All are read at start-up, so no request touches the disk or can name another file."""

    def __init__(self) -> None:
        static = files(__package__) / "static"
        self._bodies = {
            prefix + entry.name: entry.read_bytes()
            for prefix, folder in (("", static), ("vendor/", static / "vendor"))
            for entry in folder.iterdir()
            if entry.name.rpartition(".")[2] in _TYPES
        }

    def response(self, name: str) -> web.Response:
        if name not in self._bodies:
            raise web.HTTPNotFound
        kind = _TYPES[name.rpartition(".")[2]]
        return web.Response(
            body=self._bodies[name], content_type=kind, charset="utf-8", headers=_HEADERS
        )
