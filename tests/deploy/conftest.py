"""A real Kubernetes API server with no nodes, and what the component and the chart render."""

import contextlib
import os
import secrets
import subprocess
from pathlib import Path

import pytest
import trustme
import yaml

from tests.deploy.tools import DEPLOY, ToolError, helm, kustomize, program, run
from tests.e2e.processes import eventually, free_addresses, running


class Cluster:
    def __init__(self, folder, address):
        self.environment = {"KUBECONFIG": folder / "kubeconfig", "HOME": folder}
        authority, token = trustme.CA(), secrets.token_hex(16)
        authority.cert_pem.write_to_path(folder / "ca.pem")
        certificate = authority.issue_cert("127.0.0.1")
        certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
        (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        server = {"server": f"https://{address}", "certificate-authority": "ca.pem"}
        kubeconfig = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (folder / "kubeconfig").write_text(yaml.safe_dump(kubeconfig))

    def run(self, *command, stdin=""):
        return run(*command, stdin=stdin, **self.environment)

    def dry_run(self, rendered, *flags):
        """The profile only warns about a Deployment, so a warning must fail."""
        command = ["kubectl", "apply", "--dry-run=server", "--warnings-as-errors", "-f", "-"]
        accepted = self.run(*command, *flags, stdin=yaml.dump_all(rendered, Dumper=yaml.CDumper))
        return accepted.splitlines()


@pytest.fixture(scope="package")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cluster")
    store, peer, address = free_addresses(3)
    cluster = Cluster(folder, address)
    etcd = [program("etcd"), f"--data-dir={folder}/etcd", f"--listen-peer-urls=http://{peer}"]
    etcd += [f"--listen-client-urls=http://{store}", f"--advertise-client-urls=http://{store}"]
    api_server = f"""
        --etcd-servers=http://{store} --secure-port={address.split(":")[1]}
        --bind-address=127.0.0.1 --advertise-address=127.0.0.1 --endpoint-reconciler-type=none
        --tls-cert-file=server.pem --tls-private-key-file=server.pem --token-auth-file=tokens.csv
        --service-account-key-file=server.pem --service-account-signing-key-file=server.pem
        --service-account-issuer=https://{address} --service-cluster-ip-range=10.96.0.0/24
        --authorization-mode=RBAC
    """.split()
    log = folder / "api-server.log"

    def is_ready():
        assert server.poll() is None, log.read_text()[-3000:]
        with contextlib.suppress(ToolError):
            return cluster.run("kubectl", "get", "namespace", "default")

    with running(etcd, f"http://{store}/health", folder), log.open("wb") as output:
        server = subprocess.Popen(
            [program("kube-apiserver"), *api_server], cwd=folder, stdout=output, stderr=output
        )
        try:
            eventually(is_ready, "the API server")
            profile = [f"pod-security.kubernetes.io/{m}=restricted" for m in ("enforce", "warn")]
            cluster.run("kubectl", "label", "namespace", "default", *profile)
            # Strict stand-ins, unless this names a folder of the real ones, as of Operator 0.93.0.
            definitions = os.environ.get("OPERATOR_CRDS") or Path(__file__).with_name("crds.yaml")
            cluster.run("kubectl", "create", "-f", definitions)
            cluster.run("kubectl", "wait", "--for=condition=Established", "crd", "--all")
            yield cluster
        finally:
            server.kill()
            server.wait()


@pytest.fixture(scope="package")
def component():
    return kustomize(DEPLOY / "kustomize-example")


@pytest.fixture(scope="package")
def chart():
    return helm()


@pytest.fixture(params=["component", "chart"])
def rendered(request):
    return request.getfixturevalue(request.param)
