"""The wording of an error is part of the interface: it names the place, the key and the fix."""

import pytest

from sidecar.config import ConfigError

HTTPS = "upstreams:\n- url: https://localhost\n"
RULE = "class_rules:\n- class: batch\n"

MISTAKES = {
    "upstream: x": "1: upstream: unknown key; did you mean 'upstreams'?",
    "\nclasses:\n  batch:\n    targets:\n      first-token: 1s": (
        "5: classes.batch.targets.first-token: unknown key; did you mean 'first_token'?"
    ),
    "log:\n  zzz: 1": "2: log.zzz: unknown key; choose from format, level, requests",
    "routes:\n- path: /a": "2: routes[0]: needs the key 'dialect'",
    "routes:\n- path: /a\n  dialect: olama": (
        "3: routes[0].dialect: 'olama' is not known; did you mean 'ollama'?"
    ),
    "routes:\n- {path: a, dialect: opaque}": "2: routes[0].path: 'a' must start with /",
    "allowed_paths:\n- /a\n- b": "3: allowed_paths[1]: 'b' must start with /",
    "retry_window:": "1: retry_window: needs a value",
    "retry_window: [1]": "1: retry_window: expected a single value, not a list or a mapping",
    "retry_window: 1:30": (
        "1: retry_window: '1:30' is not a duration; write it like 250ms, 2s, 5m or 1h30m"
    ),
    "retry_window: 0": "1: retry_window: '0' is not a duration above zero",
    "timeouts: 5s": "1: timeouts: expected `key: value` settings",
    "request_usage: maybe": "1: request_usage: 'maybe' is neither true nor false",
    "limits: {max_models: 1.5}": "1: limits.max_models: '1.5' is not a whole number",
    "limits: {max_models: 0}": "1: limits.max_models: 0 must be at least 1",
    "limits: {max_parse_bytes: 1M}": (
        "1: limits.max_parse_bytes: '1M' is not a size; write it like 512KiB, 64MiB or 1GiB"
    ),
    "limits: {max_buffered_bytes: 100MiB}": (
        "1: limits.max_buffered_bytes: must be at least twice max_request_bytes, which is 64MiB"
    ),
    "metrics: {buckets: []}": "1: metrics.buckets: must not be empty",
    "classes: {a: {goal: 99}}": (
        "1: classes.a.goal: 99 must be above 0 and below 1; for a percentage, write 99%"
    ),
    "classes: {a: {goal: nan}}": "1: classes.a.goal: nan must be above 0 and below 1",
    "classes:\n  My Class:": "2: classes.my class: name a class with a-z, 0-9, _ and -",
    "log:\n  level:\xa0info": "1: log: expected `key: value` settings (retype its no-break space)",
    "classes:\n  Chat:\n  CHAT:": "3: classes.CHAT: differs from 'Chat' only in case",
    "classes:\n  Chat:\n    priority: 9%": "3: classes.chat.priority: '9%' is not a whole number",
    "classes: {batch: {goal: 100%}}": "1: classes.batch.goal: 100% must be above 0 and below 1",
    "teams: {a: {weight: 5%}}": "1: teams.a.weight: '5%' is not a number",
    "default_class: bach": "1: default_class: no class 'bach'; did you mean 'batch'?",
    "class_rules:\n- class: bach": (
        "2: class_rules[0].class: no class 'bach'; did you mean 'batch'?"
    ),
    RULE + "  credential_sha256: secret": (
        "3: class_rules[0].credential_sha256: "
        "expected 64 hex digits, from: printf %s KEY | sha256sum"
    ),
    RULE + "  min_input_tokens: 9\n  max_input_tokens: 8": (
        "4: class_rules[0].max_input_tokens: must be at least min_input_tokens"
    ),
    "listen: 8800": "1: listen: '8800' is not an address; write it like 127.0.0.1:8800",
    "admin_listen: 127.0.0.1:8800": "1: admin_listen: must differ from listen",
    "listen: 127.0.0.1:8801": "1: listen: must differ from admin_listen",
    "trusted_proxies: [nginx]": (
        "1: trusted_proxies[0]: 'nginx' is not an IP address or a range like 10.0.0.0/8"
    ),
    "upstreams:\n- url: me:secret@localhost": (
        "2: upstreams[0].url: write the URL like http://127.0.0.1:8000 or unix:/run/llm.sock"
    ),
    "upstreams:\n- http://localhost": "2: upstreams[0]: expected `key: value` settings, with 'url'",
    HTTPS + "- url: http://localhost": (
        "3: upstreams[1]: two upstreams are named 'localhost'; set `name`"
    ),
    "admission: {max_concurrency: many}": (
        "1: admission.max_concurrency: 'many' is not a whole number; 'auto' is also allowed"
    ),
    "admission: {max_concurrency: 1}\nclasses: {batch: {reserved_slots: 2}}": (
        "2: classes.batch.reserved_slots: the classes reserve 2 slots of only 1"
    ),
    "classes: {batch: {stopping_rule: {after: 1m}}}": (
        "1: classes.batch.stopping_rule: no class has a lower priority to stop"
    ),
    "retries: {budget: 10}": "1: retries.budget: 10 must be at most 1; for a percentage, write 10%",
    "upstreams:\n- {url: 'http://localhost', ca_file: c.yaml}": (
        "2: upstreams[0].ca_file: applies only to an https URL"
    ),
    HTTPS + "  ca_file: no.pem": "3: upstreams[0].ca_file: no.pem: No such file or directory",
    HTTPS + "  ca_file: c.yaml": "3: upstreams[0].ca_file: not a PEM certificate",
    HTTPS + "  ca_file: ~certs/a": "3: upstreams[0].ca_file: ~certs/a: No such file or directory",
    "tls: {cert_file: c.yaml, key_file: c.yaml}": "1: tls: not a PEM certificate and its plain key",
    "models:\n  m: {tokenizer: t.json}": "2: models.m.tokenizer: t.json: No such file or directory",
    "listen: a:1\nlisten: a:2": "2: not valid YAML: 'listen' is set twice",
    "[a]: 1": "1: not valid YAML: a key must be text",
    "log: {<<: 1}": "1: not valid YAML: << takes a mapping",
    "- a": " expected `key: value` settings at the top level",
    "log: &a {level: *a}": " nested too deeply, or an anchor contains itself",
    "# é".encode("cp1252") + b"\n": " not UTF-8 or UTF-16 text; save it as UTF-8",
}


def message(load, *arguments):
    with pytest.raises(ConfigError) as raised:
        load(*arguments)
    return str(raised.value)


@pytest.mark.parametrize("text", MISTAKES)
def test_a_mistake_in_the_file(load, text):
    assert message(load, text) == f"c.yaml:{MISTAKES[text]}"


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("log:\n\tlevel: info", "(indent with spaces, not tabs)"),
        ("models:\n  *: {reasoning: none}", "(put text that starts with * in quotes)"),
        ("listen:\xa0a:1\nlog: {}", "(line 1 has a no-break space; retype it)"),
        ("allowed_hosts:\n- *.test", "(put text that starts with * in quotes)"),
    ],
)
def test_a_common_yaml_trap_has_a_hint(load, text, hint):
    said = message(load, text)
    assert said.startswith("c.yaml:2: not valid YAML: ")
    assert said.endswith(hint)


@pytest.mark.parametrize(
    ("environ", "flags", "start"),
    [
        ({"SIDECAR_LISTEN": "x"}, {}, "SIDECAR_LISTEN: listen: 'x' is not an address"),
        ({"SIDECAR_LISTEN": "a:1"}, {"listen": "x"}, "--listen: listen: 'x' is not an address"),
        ({}, {"upstream": "x"}, "--upstream: upstreams[0].url: write the URL like"),
        (
            {"SIDECAR_TIMEOUTS__SILENSE": "1"},
            {},
            "SIDECAR_TIMEOUTS__SILENSE: timeouts.silense: unknown key; did you mean 'silence'?",
        ),
        (
            {"SIDECAR_TIMEOUT__SILENCE": "1"},
            {},
            "SIDECAR_TIMEOUT__SILENCE: timeout: unknown key; did you mean 'timeouts'?",
        ),
        ({"SIDECAR_TRUSTED_PROXIES": "::1,x"}, {}, "SIDECAR_TRUSTED_PROXIES: trusted_proxies[1]: "),
    ],
)
def test_a_mistake_in_an_override_names_it_and_not_the_file(load, environ, flags, start):
    text = "listen: a:2\ntimeouts: {connect: 1}\ntrusted_proxies: ['::1', '::2']"
    assert message(load, text, environ, flags).startswith(start)
