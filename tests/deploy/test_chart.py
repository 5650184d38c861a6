"""The Helm chart renders, for each kind of hardware, into objects that Kubernetes accepts and that fit together."""

import argparse
import json

import pytest
import yaml

from strictserve.cli.commands.serve import add_parser
from strictserve.core.store_settings import URL_VARIABLE
from tests.deploy.programs import output_of, require
from tests.support.servers import DEPLOY

CHART = DEPLOY / "helm/strictserve"
PROFILES = ["cpu", "h100", "8xh100", "multinode"]
EVERYTHING = [
    "--set=apiKey.value=sesame,hfToken.existingSecret=hub,cache.createClaim=true,autoscaling.enabled=true",
    "--set=database.existingSecret=postgres,store.files=s3://bucket/files",
    "--set=ingress.enabled=true,ingress.host=llm.example.com,ingress.tlsSecret=tls",
    "--set=gateway.enabled=true,gateway.parentRefs[0].name=public,gateway.hostnames[0]=llm.example.com",
    "--set=router.enabled=true,networkPolicy.from[0].namespaceSelector.matchLabels.team=ml",
    "--set=monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,monitoring.labels.team=ml",
    "--set-json=" + json.dumps({"precompile": {"flag": '{"type": "boolean"}\n'}}),
]


def helm(*arguments, profile):
    require("helm")
    return output_of("helm", *arguments, CHART, "--values", CHART / f"values-{profile}.yaml")


def render(profile, *settings):
    return list(filter(None, yaml.safe_load_all(helm("template", "llm", *settings, profile=profile))))


def spec(objects, kind, suffix=""):
    name = f"llm-strictserve{suffix}"
    (found,) = (each["spec"] for each in objects if (each["kind"], each["metadata"]["name"]) == (kind, name))
    return found


def pods(objects):
    if all(each["kind"] != "LeaderWorkerSet" for each in objects):
        return [spec(objects, "Deployment")["template"]]
    group = spec(objects, "LeaderWorkerSet")["leaderWorkerTemplate"]
    return [group["leaderTemplate"], group["workerTemplate"]]


@pytest.mark.parametrize("settings", [[], EVERYTHING], ids=["plain", "everything"])
@pytest.mark.parametrize("profile", PROFILES)
def test_the_api_server_accepts_it_without_a_warning(kubectl, profile, settings):
    helm("lint", "--strict", *settings, profile=profile)
    objects = render(profile, *settings, "--set=extraCapabilities=null")
    # Inside a custom resource, pods are checked only when its controller creates them.
    objects += [
        {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": f"pod-{number}"}, "template": pod}
        for number, pod in enumerate(pods(objects))
    ]
    flags = ["--dry-run=server", "--validate=strict", "--warnings-as-errors", "--filename=-"]
    assert kubectl("create", *flags, objects=objects).count("created (server dry run)") == len(objects)


@pytest.mark.parametrize("profile", PROFILES)
def test_the_parts_fit_together(profile):
    objects = render(profile, *EVERYTHING, "--set=precompile=null")
    server, *workers = pods(objects)
    (container,) = server["spec"]["containers"]
    parser = argparse.ArgumentParser()
    add_parser(parser.add_subparsers())
    options, engine_flags = parser.parse_known_args(["serve", *container["args"]])
    flags = dict(flag.split("=") for flag in engine_flags[1:])
    gpus = container["resources"]["limits"].get("nvidia.com/gpu", 1) * int(flags.get("--nnodes", 1))
    assert gpus == int(flags.get("--tensor-parallel-size", 1))

    def pre_stop_seconds(pod):
        return int(pod["spec"]["containers"][0]["lifecycle"]["preStop"]["exec"]["command"][1])

    assert options.grace_period >= options.request_timeout
    drained = pre_stop_seconds(server) + options.grace_period
    assert server["spec"]["terminationGracePeriodSeconds"] > drained
    selector = spec(objects, "Service", "-api")["selector"].items()
    assert selector <= server["metadata"]["labels"].items()
    for pod in workers:
        assert pod["spec"]["terminationGracePeriodSeconds"] > pre_stop_seconds(pod) >= drained
        assert not selector <= pod["metadata"]["labels"].items()
    (ingress,) = (each["metadata"]["annotations"] for each in objects if each["kind"] == "Ingress")
    assert ingress["nginx.ingress.kubernetes.io/proxy-buffering"] == "off"
    assert int(ingress["nginx.ingress.kubernetes.io/proxy-read-timeout"]) > options.request_timeout
    assert int(ingress["nginx.ingress.kubernetes.io/proxy-body-size"].removesuffix("m")) << 20 > 200_000_000
    (rule,) = spec(objects, "HTTPRoute")["rules"]
    assert int(rule["timeouts"]["request"].removesuffix("s")) > options.request_timeout


def test_the_router_stands_between_the_outside_and_the_replicas():
    objects = render("h100", *EVERYTHING)
    (server,) = pods(objects)
    router = spec(objects, "Deployment", "-router")["template"]
    ((backend,),) = (rule["backendRefs"] for rule in spec(objects, "HTTPRoute")["rules"])
    assert backend["name"] == "llm-strictserve-router"
    assert spec(objects, "Service", "-router")["selector"] == router["metadata"]["labels"]
    flags = router["spec"]["initContainers"][0]["args"]
    watched = dict(label.split("=") for label in flags[flags.index("--selector") + 1 :])
    assert watched == spec(objects, "Service", "-replicas")["selector"]
    assert watched.items() <= server["metadata"]["labels"].items()
    assert not spec(objects, "Deployment")["selector"]["matchLabels"].items() <= router["metadata"]["labels"].items()
    assert "--behind-router" in server["spec"]["containers"][0]["args"]


def test_by_default_other_workloads_reach_only_the_api_and_pods_get_no_token():
    objects = render("multinode")
    policy = spec(objects, "NetworkPolicy")
    assert policy["ingress"] == [
        {"ports": [{"port": 8000}], "from": []},
        {"from": [{"podSelector": policy["podSelector"]}]},
    ]
    (account,) = (each["metadata"]["name"] for each in objects if each["kind"] == "ServiceAccount")
    (names,) = policy["podSelector"]["matchExpressions"]
    for pod in pods(objects):
        assert policy["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert pod["metadata"]["labels"][names["key"]] in names["values"]
        assert (pod["spec"]["serviceAccountName"], pod["spec"]["automountServiceAccountToken"]) == (account, False)


def test_replicas_store_nothing_unless_they_share_a_database_whose_url_is_in_a_secret():
    def settings(objects):
        (container,) = pods(objects)[0]["spec"]["containers"]
        parser = argparse.ArgumentParser()
        add_parser(parser.add_subparsers())
        options, _ = parser.parse_known_args(["serve", *container["args"]])
        return options.no_store, {each["name"]: each.get("valueFrom") for each in container["env"]}.get(URL_VARIABLE)

    assert settings(render("cpu")) == (True, None)
    objects = render("cpu", "--set=database.value=postgresql://ann:sesame@db/store")
    (secret,) = (each for each in objects if each["kind"] == "Secret")
    (key,) = secret["data"]
    assert settings(objects) == (False, {"secretKeyRef": {"name": secret["metadata"]["name"], "key": key}})
    assert "sesame" not in json.dumps(objects)


@pytest.mark.parametrize("profile", PROFILES)
def test_a_model_has_a_claim_or_asks_for_room_on_the_node(profile):
    for pod in pods(render(profile)):
        (cache,) = (volume for volume in pod["spec"]["volumes"] if volume["name"] == "cache")
        requests = pod["spec"]["containers"][0]["resources"]["requests"]
        assert "persistentVolumeClaim" in cache or "ephemeral-storage" in requests


def test_nodes_of_a_group_may_pin_memory_and_do_nothing_else(kubectl):
    for pod in pods(render("multinode")):
        security = pod["spec"]["containers"][0]["securityContext"]
        assert (security["capabilities"], security["runAsUser"]) == ({"drop": ["ALL"], "add": ["IPC_LOCK"]}, 0)
        template = {"apiVersion": "v1", "kind": "PodTemplate", "metadata": {"name": "pod"}, "template": pod}
        assert "created" in kubectl(
            "create", "--dry-run=server", "--validate=strict", "--filename=-", objects=[template]
        )


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("ingress.enabled=true,ingress.host=a", "apiKey"),
        ("gateway.enabled=true,gateway.parentRefs[0].name=a", "apiKey"),
        ("gateway.enabled=true,apiKey.value=x", "parentRefs"),
        ("apikey.value=x", "apikey"),
        ("maxQueue=-1", "maxQueue"),
    ],
)
def test_a_mistake_in_the_values_is_named(setting, cause):
    with pytest.raises(AssertionError, match=cause):
        render("cpu", "--set", setting)
