from pathlib import Path

import pytest
import trustme

from sidecar.config import load_config

EXAMPLE = (Path(__file__).parent / "example.yaml").read_text()


def test_the_example_file_states_the_defaults(load):
    config, defaults = load(EXAMPLE), load_config(None, {})
    assert str(config.upstreams[0].url) == "http://127.0.0.1:8000"
    assert {name: (c.goal, c.targets.by_objective()) for name, c in config.classes.items()} == {
        "interactive": (0.99, {"wait": 5, "first_token": 10, "silence": 30, "completion": 600}),
        "long_running": (0.95, {"wait": 60, "silence": 120, "completion": 1800}),
        "batch": (0.95, {"completion": 3600}),
    }
    for key in ("classes", "default_class", "admission", "retry_window", "trusted_proxies"):
        assert getattr(config, key) == getattr(defaults, key)


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "---\n", "timeouts:\nclasses:\n"])
def test_an_empty_file_listens_on_loopback(load, text):
    config = load(text)
    assert (str(config.listen), str(config.admin_listen)) == ("127.0.0.1:8800", "127.0.0.1:8801")
    assert len(config.classes) == 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_as_any_editor_saves_it(load, encoding, newline):
    text = "default_class: batch # é\nretry_window: 2m\n".replace("\n", newline)
    config = load(text.encode(encoding))
    assert (config.default_class, config.retry_window) == ("batch", 120)


def test_a_file_changes_the_default_classes_key_by_key(load):
    config = load("classes: {interactive: {targets: {wait: 1, silence: null}}, rag: {goal: 0.9}}")
    interactive = config.classes["interactive"]
    assert interactive.targets.by_objective() == {"wait": 1, "first_token": 10, "completion": 600}
    assert (interactive.goal, config.classes["rag"].goal) == (0.99, 0.9)
    assert load().classes["interactive"].targets.wait == 5


def test_anchors_and_merges(load):
    config = load("classes:\n  a: &a {goal: 0.5, priority: 1}\n  b: {<<: *a, priority: 2}")
    assert (config.classes["b"].goal, config.classes["b"].priority) == (0.5, 2)


@pytest.mark.parametrize("word", ["off", "Off", "OFF", "null", "~"])
def test_a_limit_can_be_switched_off(load, word):
    assert load(f"timeouts: {{silence: {word}}}").timeouts.silence is None


@pytest.mark.parametrize("name", ["off", "no", "1.10", "1:30", "007"])
def test_text_stays_as_it_was_written(load, name):
    assert load(f"class_rules:\n- class: batch\n  model: {name}").class_rules[0].model == name


@pytest.mark.parametrize(
    ("given", "port"), [("file", 1), ("file variable", 2), ("file variable flag", 3), ("flag", 3)]
)
def test_a_flag_beats_a_variable_which_beats_the_file(load, given, port):
    text = "listen: localhost:1\nupstreams: [{url: 'http://localhost:1'}]"
    environ = {"SIDECAR_LISTEN": "localhost:2", "SIDECAR_UPSTREAM": "http://localhost:2"}
    flags = {"listen": "localhost:3", "upstream": "http://localhost:3"}
    config = load(
        text if "file" in given else "",
        environ if "variable" in given else {},
        flags if "flag" in given else dict.fromkeys(flags),
    )
    assert (config.listen.port, config.upstreams[0].url.port) == (port, port)


def test_an_override_keeps_the_keys_beside_it(load):
    config = load(
        "upstreams: [{url: 'http://localhost:1', name: gpu}]\ntimeouts: {connect: 1, silence: 2}",
        {"SIDECAR_TIMEOUTS__SILENCE": "3", "SIDECAR_CLASSES__BATCH__TARGETS__WAIT": "4m"},
        {"upstream": "http://localhost:2", "log.requests": True},
    )
    assert (config.upstreams[0].name, config.log.requests) == ("gpu", True)
    assert (config.timeouts.connect, config.timeouts.silence) == (1, 3)
    assert config.classes["batch"].targets.by_objective() == {"wait": 240, "completion": 3600}


@pytest.mark.parametrize("value", ["a.test,b.test", "a.test, b.test", " a.test ,b.test,\n"])
def test_a_variable_lists_with_commas(load, value):
    assert load("", {"SIDECAR_ALLOWED_HOSTS": value}).allowed_hosts == ["a.test", "b.test"]


def test_a_variable_can_switch_a_list_off(load):
    assert load("allowed_paths: [/a]", {"SIDECAR_ALLOWED_PATHS": "off"}).allowed_paths is None


def test_empty_and_foreign_variables_are_ignored(load):
    environ = {"SIDECAR_LISTEN": "", "SIDECAR_PORT": "tcp://x", "LISTEN": "x", "A__B": "x"}
    assert load("listen: localhost:1", environ).listen.port == 1


def test_certificates_that_load_are_accepted(load):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path("own.pem")
    config = load(
        "upstreams: [{url: 'https://localhost', ca_file: ca.pem}]\n"
        "tls: {cert_file: own.pem, key_file: own.pem}"
    )
    assert len(config.upstreams[0].ssl_context().get_ca_certs()) == 1


@pytest.mark.parametrize("off", ["off", "OFF"])
def test_a_journal_that_is_off_is_not_a_file_named_so(off):
    assert load_config(None, {}, {"journal": off}).journal is None
    assert load_config(None, {"SIDECAR_JOURNAL": off}).journal is None


def test_a_share_may_be_a_percentage_and_a_class_be_in_any_case(tmp_path):
    (file := tmp_path / "sidecar.yaml").write_text(
        "classes: {Interactive: {goal: 99.9%}, RAG: {goal: 90 %}}\n"
        "default_class: Rag\n"
        "class_rules: [{class: BATCH, stream: false}]\n"
        "teams: {anonymous: {class: Batch}}\n"
        "retries: {budget: 20%}\n"
        "autoscaling: {headroom: 150%}\n"
    )
    config = load_config(file, {"SIDECAR_CLASSES__RAG__PRIORITY": "5"})
    goals = {name: (each.goal, each.priority) for name, each in config.classes.items()}
    assert (goals["interactive"], goals["rag"], len(goals)) == ((0.999, 30), (0.9, 5), 4)
    named = config.class_rules[0].class_name, config.teams["anonymous"].class_name
    assert (config.default_class, *named) == ("rag", "batch", "batch")
    assert (config.retries.budget, config.autoscaling.headroom) == (0.2, 1.5)
