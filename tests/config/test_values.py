import pytest

from sidecar.config import Address, Duration, Size, UpstreamUrl
from sidecar.config.values import Delay, IpRange


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("250ms", 0.25), ("2s", 2), ("5m", 300), ("1h30m", 5400), ("1.5", 1.5), (" 2 s ", 2), (7, 7)],
)
def test_durations(text, seconds):
    assert Duration.parse(text) == seconds
    assert Duration.parse(str(Duration(seconds))) == seconds


@pytest.mark.parametrize(("text", "size"), [("512", 512), ("64MiB", 2**26), ("1.5 kB", 1500)])
def test_sizes(text, size):
    assert Size.parse(text) == size
    assert Size.parse(str(Size(size))) == size


BAD = {
    Duration: ["", "0", "0s", "-1", "-1s", "nan", "inf", "1:30", "1,5s", "5M", "1m30", "5 minutes"],
    Size: ["0", "-1", "64M", "1,000", "lots"],
    Address: ["8800", ":8800", "localhost", "localhost:65536", "::1:80", "http://localhost:80"],
    IpRange: ["localhost", "10.0.0.0/33"],
    UpstreamUrl: ["localhost:80", "ftp://a", "http://", "http://a:x", "http://a?k=1", "unix:"],
}


@pytest.mark.parametrize(("kind", "text"), [(k, text) for k in BAD for text in BAD[k]])
def test_what_is_ambiguous_or_wrong_is_refused(kind, text):
    with pytest.raises(ValueError, match=r"is not|write|URL"):
        kind.parse(text)


def test_a_delay_may_be_zero():
    assert Delay.parse("0s") == 0


@pytest.mark.parametrize(
    ("text", "loopback"),
    [("127.0.0.1:0", True), ("[::1]:80", True), ("localhost:1", True), ("0.0.0.0:1", False)],
)
def test_addresses(text, loopback):
    address = Address.parse(text)
    assert (str(address), address.is_loopback) == (text, loopback)


def test_a_network_knows_its_peers_in_either_notation():
    network = IpRange.parse("10.1.2.3/8")
    peers = ["10.9.9.9", "::ffff:10.9.9.9", "11.0.0.1", "::1"]
    assert [peer in network for peer in peers] == [True, True, False, False]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("http://localhost", ("localhost", 80, "", None)),
        ("HTTPS://llm.test/v1/", ("llm.test", 443, "/v1", None)),
        ("http://[::1]:8000/a b", ("::1", 8000, "/a%20b", None)),
        ("unix:///run/llm.sock:/v1", ("localhost", 80, "/v1", "/run/llm.sock")),
    ],
)
def test_upstream_urls(text, parts):
    url = UpstreamUrl.parse(text)
    assert (url.host, url.port, url.base_path, url.socket_path) == parts


def test_credentials_in_a_url_are_sent_but_never_shown():
    url = UpstreamUrl.parse("http://a:p%40ss@localhost:1")
    assert (str(url), url.authorization) == ("http://localhost:1", "Basic YTpwQHNz")
