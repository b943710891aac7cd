"""The dev server starts whatever ports it is given."""

import socket
import sys

import pytest

from toolbridge.temporal.devserver import DevServer, _listening, _reserved, free_port


@pytest.mark.server
def test_it_starts_when_its_two_ports_are_the_same():
    """The system can offer one free port twice in a row. Each new try then asked for that pair again."""
    port = free_port()
    with DevServer(port=port, ui_port=port) as server:
        assert server.port == port != server.ui_port
        assert _listening(server.ui_port)


def test_a_port_that_is_taken_is_replaced():
    with socket.create_server(("127.0.0.1", 0)) as other:
        taken = other.getsockname()[1]
        assert free_port(taken) != taken


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a server share a bound port")
def test_reserved_ports_are_distinct_and_go_to_nobody_else():
    # Without the reservation, about one draw in 25 would be among them.
    with _reserved(*[0] * 300) as ports:
        assert len(set(ports)) == 300
        assert set(ports).isdisjoint(free_port() for _ in range(1000))
