# SPDX-License-Identifier: GPL-2.0
"""Two network cards, and behind them a switch in a namespace, where a target can listen."""

from contextlib import ExitStack

from .system import run

CARDS = {"card0": "52:54:00:00:0a:00", "card1": "52:54:00:00:0a:01"}
ARRAY = "198.51.100.1"
ENTER = ["nsenter", "--net=/run/netns/array"]


def plug_in(stack: ExitStack) -> None:
    """The cards are down, and have no addresses. The switch is the bridge "switch"."""
    run("ip", "netns", "add", "array")
    stack.callback(run, "ip", "netns", "delete", "array")
    run(*ENTER, "ip", "link", "add", "switch", "up", "type", "bridge")
    run(*ENTER, "ip", "address", "add", f"{ARRAY}/24", "dev", "switch")
    for card, address in CARDS.items():
        peer = ["peer", card, "netns", "array"]
        run("ip", "link", "add", card, "address", address, "type", "veth", *peer)
        stack.callback(run, "ip", "link", "delete", card)
        run(*ENTER, "ip", "link", "set", card, "up", "master", "switch")
