"""An OTLP receiver on loopback, for either transport, that decodes what it is sent."""

import gzip
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import grpc
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1 import trace_pb2

PROTOCOLS = ("http/protobuf", "grpc")
_MESSAGES = {"traces": ExportTraceServiceRequest, "metrics": ExportMetricsServiceRequest}
_SERVICES = {"traces": "trace.v1.TraceService", "metrics": "metrics.v1.MetricsService"}


def _value(value):
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return [_value(item) for item in value.array_value.values]
    return getattr(value, kind)


def attributes(message):
    return {pair.key: _value(pair.value) for pair in message.attributes}


@dataclass
class Export:
    signal: str
    path: str
    headers: dict
    body: bytes

    @property
    def message(self):
        return _MESSAGES[self.signal].FromString(self.body)


class Span:
    def __init__(self, message, resource):
        self.message = message
        self.name = message.name
        self.trace_id, self.id = message.trace_id.hex(), message.span_id.hex()
        self.parent_id = message.parent_span_id.hex() or None
        self.attributes, self.resource = attributes(message), attributes(resource)
        self.is_request = message.kind == trace_pb2.Span.SPAN_KIND_SERVER
        self.is_error = message.status.code == trace_pb2.Status.STATUS_CODE_ERROR
        self.links = [(link.trace_id.hex(), link.span_id.hex()) for link in message.links]


class Collector:
    """Use it in a `with`. Set `mode` to `silent` (never reply) or `denying` to make it fail.

    In the mode `refusing` it holds a port and accepts no connection.
    """

    def __init__(self, protocol="http/protobuf", mode="working"):
        self.protocol, self.mode = protocol, mode
        self.exports = []
        self.attempts = 0
        self._stopping = threading.Event()

    def __enter__(self):
        if self.mode == "refusing":
            held = socket.socket()
            held.bind(("127.0.0.1", 0))
            port, self._stop = held.getsockname()[1], held.close
        else:
            port = self._serve_grpc() if self.protocol == "grpc" else self._serve_http()
        self.url = f"http://127.0.0.1:{port}"
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._stop()

    def environ(self, **more):
        """Variables that point a sidecar here, and have it send spans at once."""
        return {
            "OTEL_EXPORTER_OTLP_ENDPOINT": self.url,
            "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "10",
            "no_proxy": "127.0.0.1",
        } | {name: str(value) for name, value in more.items()}

    def everything(self):
        """Every body received, decompressed. Protobuf keeps text as plain UTF-8."""
        return b"".join(export.body for export in self.exports)

    def spans(self):
        return [
            Span(span, group.resource)
            for export in self.exports
            if export.signal == "traces"
            for group in export.message.resource_spans
            for scope in group.scope_spans
            for span in scope.spans
        ]

    def requests(self):
        return [span for span in self.spans() if span.is_request]

    def phases(self, request):
        """Its children, as `{name: (start, end)}` in seconds since it began."""
        began = request.message.start_time_unix_nano
        return {
            span.name: tuple(
                round((moment - began) / 1e9, 6)
                for moment in (span.message.start_time_unix_nano, span.message.end_time_unix_nano)
            )
            for span in self.spans()
            if (span.trace_id, span.parent_id) == (request.trace_id, request.id)
        }

    def histograms(self):
        """The latest export's histograms, by name."""
        latest = [export for export in self.exports if export.signal == "metrics"][-1]
        return {
            metric.name: metric.histogram
            for group in latest.message.resource_metrics
            for scope in group.scope_metrics
            for metric in scope.metrics
        }

    def _accepts(self, export):
        self.attempts += 1
        mode = self.mode
        if mode == "silent":
            self._stopping.wait()
        if mode == "working":
            self.exports.append(export)
        return mode == "working"

    def _serve_http(self):
        collector = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def do_POST(self):
                headers = {name.lower(): value for name, value in self.headers.items()}
                body = self.rfile.read(int(headers["content-length"]))
                body = gzip.decompress(body) if headers.get("content-encoding") == "gzip" else body
                signal = "metrics" if "metrics" in self.path else "traces"
                if collector._accepts(Export(signal, self.path, headers, body)):
                    self.send_response_only(200)
                elif collector._stopping.is_set():
                    self.close_connection = True
                    return
                else:
                    # Some gateways quote the credential that they refuse.
                    self.send_response_only(401, f"Bad key {headers.get('authorization')}")
                self.send_header("Content-Length", "0")
                self.end_headers()

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self._stop = lambda: (server.shutdown(), server.server_close())
        return server.server_address[1]

    def _serve_grpc(self):
        def service(signal):
            name = f"opentelemetry.proto.collector.{_SERVICES[signal]}"

            def export(body, context):
                headers = dict(context.invocation_metadata())
                if not self._accepts(Export(signal, name, headers, body)):
                    refusal = f"Bad key {headers.get('authorization')}"
                    context.abort(grpc.StatusCode.UNAUTHENTICATED, refusal)
                return b""

            methods = {"Export": grpc.unary_unary_rpc_method_handler(export)}
            return grpc.method_handlers_generic_handler(name, methods)

        server = grpc.server(ThreadPoolExecutor(8), [service(signal) for signal in _SERVICES])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        self._stop = lambda: server.stop(0).wait()
        return port
