# SPDX-License-Identifier: GPL-2.0
"""Attaches a volume as Nova does, with the unmodified os-brick, writes to it, and detaches it.

It runs in os-brick's own Python. Its arguments are the volume's properties as JSON, and the text.
"""

import json
import sys

from os_brick import privileged  # type: ignore[import-not-found]
from os_brick.initiator import connector  # type: ignore[import-not-found]
from oslo_concurrency import lockutils  # type: ignore[import-not-found]


def main() -> None:
    properties, text = json.loads(sys.argv[1]), sys.argv[2]
    # This is root already, so no helper has to be started.
    privileged.default.set_client_mode(False)
    lockutils.set_defaults("/run")
    client = connector.InitiatorConnector.factory("ISCSI", None, use_multipath=False)
    device = client.connect_volume(properties)
    with open(device["path"], "w") as disk:
        disk.write(text)
    client.disconnect_volume(properties, device)


if __name__ == "__main__":
    main()
