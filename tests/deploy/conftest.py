"""A real kube-apiserver with etcd. It has no nodes, so it validates objects and runs nothing."""

import json
import os
import subprocess

import pytest

from tests.deploy.programs import output_of, require
from tests.support.calls import wait_for
from tests.support.servers import free_port, run

CUSTOM_KINDS = {
    "HTTPRoute": "gateway.networking.k8s.io",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io",
    "ServiceMonitor": "monitoring.coreos.com",
    "PrometheusRule": "monitoring.coreos.com",
}


def open_definition(kind, group):
    """It accepts any fields. KUBERNETES_CRDS can name a folder with the operators' own definitions."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }


@pytest.fixture(scope="session")
def kubectl(tmp_path_factory):
    require("etcd", "kube-apiserver", "kubectl", "openssl")
    home = tmp_path_factory.mktemp("cluster")
    store, peer, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    output_of("openssl", "genrsa", "-out", home / "key", 2048)
    (home / "tokens").write_text("token,admin,1,system:masters\n")
    etcd = f"""etcd --data-dir {home}/etcd --listen-client-urls {store} --advertise-client-urls {store}
        --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} --initial-cluster default={peer}"""
    api_server = f"""kube-apiserver --etcd-servers {store} --bind-address 127.0.0.1 --secure-port {port}
        --advertise-address 127.0.0.1 --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24
        --cert-dir {home} --token-auth-file {home}/tokens --service-account-issuer tests
        --service-account-key-file {home}/key --service-account-signing-key-file {home}/key"""
    command = f"""kubectl --kubeconfig {os.devnull} --server https://127.0.0.1:{port} --token token
        --certificate-authority {home}/apiserver.crt --cache-dir {home}/cache""".split()

    def kubectl(*arguments, objects=()):
        return output_of(*command, *arguments, input="\n".join(map(json.dumps, objects)))

    with run(etcd.split(), home / "etcd.log"), run(api_server.split(), home / "api.log") as process:
        probe = [*command, "get", "namespace", "default"]
        wait_for(lambda: process.poll() is not None or subprocess.run(probe, capture_output=True).returncode == 0)
        assert process.poll() is None, (home / "api.log").read_text()
        definitions = [open_definition(*each) for each in CUSTOM_KINDS.items()]
        kubectl("create", "--filename", os.environ.get("KUBERNETES_CRDS", "-"), objects=definitions)
        wait_for(lambda: kubectl("get", "crd", "--output=json").count('"InitialNamesAccepted"') >= len(CUSTOM_KINDS))
        kubectl("label", "namespace", "default", "pod-security.kubernetes.io/warn=restricted")
        yield kubectl
        process.kill()
