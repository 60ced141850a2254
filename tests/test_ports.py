import socket
import sys

import pytest

from benchmarks.ports import free_address


def split(address):
    host, port = address.split(":")
    return host, int(port)


def test_no_address_is_given_twice_while_its_server_may_still_be_starting():
    # Asking the kernel and letting go repeats a port in about half of such batches.
    for _ in range(30):
        assert len({free_address() for _ in range(100)}) == 100


def test_it_refuses_connections_until_a_server_listens_there():
    address = split(free_address())
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)
    with socket.create_server(address), socket.create_connection(address) as client:
        assert client.getpeername() == address


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a port be held for a server")
def test_the_kernel_counts_it_as_taken():
    with socket.socket() as stranger, pytest.raises(OSError, match="in use"):
        stranger.bind(split(free_address()))
