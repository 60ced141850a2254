"""How each proxy is started: one worker, on loopback, unbuffered, with no access log."""

import json
import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks import harness
from benchmarks.load import wire
from benchmarks.ports import free_address

DIRECT, NGINX, ROUTER, LITELLM = "direct", "nginx", "vllm-router", "litellm"
SIDECAR, TRACED = "sidecar", "sidecar-traced"
TITLES = {
    DIRECT: "direct",
    NGINX: "nginx",
    "haproxy": "HAProxy",
    ROUTER: "vllm-router",
    LITELLM: "LiteLLM",
    SIDECAR: "sidecar",
    TRACED: "sidecar, tracing",
}

_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{ worker_connections 4096; }}
http {{
  access_log off;
  keepalive_requests 100000000;
  client_body_temp_path body; proxy_temp_path proxy;
  fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  upstream engine {{ server {upstream}; keepalive 1024; keepalive_requests 100000000; }}
  server {{
    listen {listen} backlog=4096;
    location / {{
      proxy_pass http://engine;
      proxy_http_version 1.1;
      proxy_set_header Connection "";
      proxy_buffering off;
    }}
  }}
}}
"""
_HAPROXY = """
global
  maxconn 2048
  nbthread 1
listen engine
  bind {listen}
  mode http
  option http-no-delay
  http-reuse always
  timeout client 10m
  timeout connect 10s
  timeout server 10m
  server only {upstream}
"""
# LiteLLM downloads each of these at start-up unless it is told to use its own copy.
_LITELLM_LOCAL = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)


@dataclass(frozen=True)
class Launch:
    command: Sequence[object]
    ready_url: str
    environment: dict[str, str] = field(default_factory=dict)
    admin_url: str | None = None


def program(name: str) -> str | None:
    folders = [harness.TOOLS / name / "bin", os.environ.get("PATH", ""), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def version(name: str) -> str:
    stamp = harness.TOOLS / name / "installed"
    if stamp.exists():
        return stamp.read_text().partition("==")[2]
    result = subprocess.run([program(name), "-v"], capture_output=True, text=True)
    words = (result.stdout + result.stderr).replace("/", " ").split()
    return next((word.split("-")[0] for word in words if word[0].isdigit()), "of unknown version")


def _nginx(listen: str, upstream: str, folder: Path) -> Launch:
    (folder / "nginx.conf").write_text(_NGINX.format(listen=listen, upstream=upstream))
    command = [program(NGINX), "-p", folder, "-c", "nginx.conf", "-e", "stderr"]
    return Launch(command, f"http://{listen}/health")


def _haproxy(listen: str, upstream: str, folder: Path) -> Launch:
    file = folder / "haproxy.cfg"
    file.write_text(_HAPROXY.format(listen=listen, upstream=upstream))
    return Launch([program("haproxy"), "-db", "-f", file], f"http://{listen}/health")


def _router(listen: str, upstream: str, folder: Path) -> Launch:
    host, port = listen.split(":")
    command = [program(ROUTER), "--host", host, "--port", port, "--log-level", "warning"]
    command += ["--worker-urls", f"http://{upstream}", "--policy", "round_robin"]
    command += ["--prometheus-host", host]
    command += ["--prometheus-port", free_address().split(":")[1]]
    return Launch(command, f"http://{listen}/health")


def _litellm(listen: str, upstream: str, folder: Path) -> Launch:
    route = {"model": f"openai/{wire.MODEL}", "api_base": f"http://{upstream}/v1", "api_key": "-"}
    config = {
        "model_list": [{"model_name": wire.MODEL, "litellm_params": route}],
        "litellm_settings": {"telemetry": False},
    }
    file = folder / "litellm.yaml"
    file.write_text(json.dumps(config))
    host, port = listen.split(":")
    command = [program(LITELLM), "--config", file, "--host", host, "--port", port]
    environment = {f"LITELLM_LOCAL_{name}": "True" for name in _LITELLM_LOCAL}
    environment |= {"LITELLM_MASTER_KEY": wire.TOKEN, "LITELLM_LOG": "ERROR"}
    environment |= {"LITELLM_MODE": "PRODUCTION"}
    return Launch([*command, "--num_workers", 1], f"http://{listen}/health/liveliness", environment)


PEERS: dict[str, Callable[[str, str, Path], Launch]] = {
    NGINX: _nginx,
    "haproxy": _haproxy,
    ROUTER: _router,
    LITELLM: _litellm,
}


def sidecar(
    listen: str, upstream: str, folder: Path, python: Sequence[str], traced: bool, config: dict
) -> Launch:
    admin, file = free_address(), folder / "config.yaml"
    file.write_text(json.dumps(config))
    command = [*python, "-m", "sidecar", "serve", "--upstream", f"http://{upstream}"]
    command += ["--listen", listen, "--admin-listen", admin, "--config", file]
    environment = {"SIDECAR_STATE_DIR": str(folder)}
    if traced:
        environment["OTEL_EXPORTER_OTLP_ENDPOINT"] = f"http://{upstream}"
        environment["OTEL_TRACES_SAMPLER"] = "always_on"
    return Launch(command, f"http://{admin}/readyz", environment, f"http://{admin}")
