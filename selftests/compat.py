#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What tools see of a session, beside what they see with the stock driver."""

import os
import re
from pathlib import Path

from rig import driver
from rig.ktap import cases, main
from rig.session import DIGESTS, Session
from rig.system import read, run, write
from rig.targets import Lio, Tgt

# The differences that Documentation/usage.rst states.
DIFFERENT = {"caps", "can_queue", "nr_requests", "async_depth", "nr_tags", "max_segment_size"}
DIFFERENT |= {"data_seq_in_order"}

# These differ between any two sessions.
VARYING = re.compile(
    r"^(handle|creator|exp_statsn|local_port|dev|diskseq|stat|inflight|io\w+_cnt|runtime_\w+_time)$"
)
NUMBERED = re.compile(r"(session|host|connection|target|scsi|sg|Number: |SID: )\d+|\d+(?=:0:0)")


def tree(top):
    """The mode and the text of each file, and where each link leads."""
    for directory, folders, files in os.walk(top):
        for path in (Path(directory, name) for name in folders + files):
            if path.is_symlink():
                yield path, os.readlink(path)
            elif path.is_file():
                try:
                    text = path.read_bytes().decode("latin-1")
                except OSError as error:
                    text = error.strerror
                yield path, f"{path.stat().st_mode:o} {'' if VARYING.match(path.name) else text}"


def describe(target, settings):
    with Session(target, **settings) as session:
        # The default differs too, and a scheduler brings files of its own.
        scheduler = session.block / "queue/scheduler"
        assert ("[none]" in read(scheduler)) == driver.OURS.exists()
        write(scheduler, "mq-deadline")
        facts = dict(tree(session.host)) | dict(tree("/sys/class/iscsi_transport/tcp/"))
        # The kernel makes queue/bsg only if the disk driver happens to be quicker than bsg.
        facts = {str(path): text for path, text in facts.items() if not path.match("queue/bsg")}
        facts["iscsiadm"] = run("iscsiadm", "-m", "session", "-P", "3")
        facts["links"] = str(sorted(os.listdir("/dev/disk/by-path")))
        facts["counters"] = str(list(session.stats())[:21])

    def plain(text):
        return re.sub(r"(DISKSEQ|MINOR)=\d+", "", NUMBERED.sub(lambda found: found[1] or "", text))

    return {plain(key): plain(text) for key, text in facts.items()}


@cases({"lio": (Lio, DIGESTS), "tgt": (Tgt, {})})
def same_as_stock(row, stack):
    target = stack.enter_context(row[0]())
    with driver.stock():
        stock = describe(target, row[1])
    ours = describe(target, row[1])
    assert len(stock) > 200 and "Attached scsi disk" in stock["iscsiadm"]
    assert ours.keys() == stock.keys(), ours.keys() ^ stock.keys()
    differences = {key: (stock[key], ours[key]) for key in stock if stock[key] != ours[key]}
    assert {Path(key).name for key in differences} <= DIFFERENT, differences


main()
