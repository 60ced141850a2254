"""Helm, kustomize, Compose and kubectl, and what the tests ask of their output."""

import subprocess

import yaml

from tests.e2e.processes import clean_environment
from tests.programs import ROOT, TOOLS, require

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/llm-slo-sidecar"
REQUIRED_VALUES = {"upstream": "http://vllm:8000", "image": {"repository": "example.com/sidecar"}}


class ToolError(Exception):
    pass


def program(name):
    return require(TOOLS / "k8s/bin" / name, "make kubernetes-tools")


def run(name, *arguments, stdin="", **environment):
    result = subprocess.run(
        [program(name), *map(str, arguments)],
        input=stdin,
        # No tool may find the developer's own cluster.
        env=clean_environment(**{"KUBECONFIG": "/dev/null"} | environment),
        capture_output=True,
        text=True,
    )
    if result.returncode:
        raise ToolError(result.stderr)
    return result.stdout


def objects(text):
    return [found for found in yaml.load_all(text, yaml.CSafeLoader) if found]


def kustomize(folder):
    return objects(run("kustomize", "build", folder))


def helm(chart=CHART, release="chat", **values):
    values = yaml.safe_dump(REQUIRED_VALUES | values)
    return objects(run("helm", "template", release, chart, "--values", "-", stdin=values))


def every(kind, rendered):
    return [found for found in rendered if found["kind"] == kind]


def only(kind, rendered):
    [found] = every(kind, rendered)
    return found


def workload(rendered):
    [found] = every("Deployment", rendered) + every("StatefulSet", rendered)
    return found


def pod(rendered):
    return workload(rendered)["spec"]["template"]["spec"]


def sidecar_settings(rendered):
    """The sidecar's config file and variables, found as its container would find them."""
    container = pod(rendered)["containers"][-1]
    folder, _, name = container["args"][-1].rpartition("/")
    [mount] = [m["name"] for m in container["volumeMounts"] if m["mountPath"] == folder]
    [source] = [v["configMap"]["name"] for v in pod(rendered)["volumes"] if v["name"] == mount]
    [data] = [c["data"] for c in every("ConfigMap", rendered) if c["metadata"]["name"] == source]
    return data[name], {variable["name"]: variable["value"] for variable in container["env"]}
