# SPDX-License-Identifier: ((GPL-2.0 WITH Linux-syscall-note) OR BSD-3-Clause)
#
# Numbers follow from positions, so entries are only ever appended.
# After a change, run scripts/generate_abi.py.
---
name: iscsi_rs
# Only because the newer schema allows no underscore in a family's name.
protocol: genetlink-legacy

doc: |
  Makes, removes and watches the iSCSI sessions of the caller's network
  namespace.

definitions:
  - name: owner
    type: enum
    doc: Who has made a session, or has adopted it.
    entries: [iscsid, kernel]
  - name: state
    type: enum
    doc: What a session is doing.
    entries:
      - name: waiting
        doc: It has no connection.
      - name: connecting
        doc: TCP is connecting.
      - name: logging-in
        doc: A login is under way.
      - name: scanning
        doc: It is logged in, and the kernel is looking for its LUNs.
      - name: logged-in
        doc: It is in the full feature phase.
      - name: logging-out
        doc: It is logging out, in order to log in again.
      - name: removing
        doc: It is being removed.
  - name: io
    type: enum
    doc: What happens to new I/O.
    entries: [running, blocked, failing]
  - name: digest
    type: enum
    doc: How much a digest is wanted.
    entries:
      - name: never
        doc: Offer None.
      - name: allow
        doc: Offer None,CRC32C.
      - name: prefer
        doc: Offer CRC32C,None.
      - name: require
        doc: Offer CRC32C.
  - name: algorithm
    type: enum
    doc: A CHAP algorithm, by its number in CHAP_A.
    value-start: 5
    entries: [md5, sha1, sha256, sha3-256]
  - name: reason
    type: enum
    doc: The kind of an error.
    entries:
      - name: unreachable
        doc: No TCP connection came about.
      - name: refused
        doc: The target refused the login with login-status.
      - name: authentication
        doc: We gave the login up over its authentication.
      - name: negotiation
        doc: We gave the login up over a key, a header or a redirect.
      - name: timeout
        doc: A login, a ping or a request got no answer.
      - name: closed
        doc: The connection was closed or reset.
      - name: digest
        doc: A digest error could not be repaired.
      - name: protocol
        doc: The target broke the protocol, or rejected a PDU.
      - name: reset
        doc: The SCSI error handler ended the connection.
      - name: requested
        doc: The target asked for a logout, or announced a drop.
      - name: rdma
        doc: An RDMA connection did not come about, was rejected, or has failed.
  - name: event
    type: enum
    doc: What has happened to a session.
    entries:
      - name: created
        doc: It exists. This is sent for the kernel's own sessions only.
      - name: logged-in
        doc: A login has succeeded.
      - name: scanned
        doc: The kernel has finished looking for LUNs.
      - name: redirected
        doc: The target has sent a login to peer.
      - name: login-failed
        doc: A connect or a login has failed.
      - name: disconnected
        doc: A connection in the full feature phase has ended.
      - name: recovery-timed-out
        doc: I/O fails from now on, until a login succeeds.
      - name: removed
        doc: It is gone.
      - name: connection-up
        doc: A connection has joined the session, or has been reinstated.
      - name: connection-down
        doc: |
          A connection, or an attempt to make one, has ended, and the session
          goes on.
      - name: disk-replaced
        doc: The disk at lun fails all I/O, because that LUN now has another volume.
      - name: disk-returned
        doc: The disk at lun has its own volume again.
      - name: adopted
        doc: It was iscsid's, and is the kernel's from now on.
      - name: changed
        doc: A login with the settings of a session-set has succeeded.
      - name: change-refused
        doc: That login has failed, and the session goes back to its old settings.
  - name: change-result
    type: enum
    doc: What has become of new settings that take a login.
    entries: [pending, taken, refused]
  - name: placement
    type: enum
    doc: Which connection gets a new command. None picks one that is stalled.
    entries:
      - name: cpu
        doc: |
          That of the submitting CPU's hardware queue. While that has more than
          256 KiB outstanding, as least-bytes.
      - name: round-robin
        doc: Each in turn.
      - name: least-bytes
        doc: The one with the fewest bytes outstanding.
      - name: failover
        doc: The first that is logged in.
  - name: connection-state
    type: enum
    doc: What a connection is doing.
    entries:
      - name: waiting
        doc: It has no socket, and will get one.
      - name: connecting
        doc: TCP is connecting.
      - name: logging-in
        doc: Its login is under way.
      - name: logged-in
        doc: It carries commands.
      - name: stalled
        doc: It is logged in, but nothing moves on it.
      - name: recovering
        doc: It was lost, and its commands wait to be taken over.
      - name: removing
        doc: It finishes its commands, and then logs out.
      - name: not-granted
        doc: The session has as many as its MaxConnections allows.
  - name: transport
    type: enum
    doc: What carries a session.
    entries:
      - name: tcp
        doc: iSCSI over TCP.
      - name: iser
        doc: iSER over RDMA, or nothing.
      - name: auto
        doc: iSER where that works, and otherwise TCP to the same portal.

attribute-sets:
  - name: endpoint
    doc: One end of a TCP connection.
    attributes:
      - name: address
        type: binary
        doc: 4 bytes of IPv4 or 16 of IPv6.
        display-hint: ipv4-or-v6
        checks: {min-len: 4, max-len: 16}
      - name: port
        type: u32
        doc: The TCP port. In a request, 3260 by default.
        checks: {min: 1, max: 65535}

  - name: chap
    doc: Authentication. It is never sent back.
    attributes:
      - name: name
        type: string
        doc: The initiator's CHAP name.
        checks: {max-len: 255}
      - name: secret
        type: binary
        doc: The initiator's secret.
        checks: {min-len: 1, max-len: 255}
      - name: target-name
        type: string
        doc: The CHAP name that the target must prove.
        checks: {max-len: 255}
      - name: target-secret
        type: binary
        doc: The target's secret, which must differ from the initiator's.
        checks: {min-len: 1, max-len: 255}
      - name: algorithms
        type: u32
        enum: algorithm
        multi-attr: true
        doc: |
          The algorithms to accept, in order of preference. By default
          sha3-256, sha1, md5 and sha256.
      - name: optional
        type: flag
        doc: |
          The target may choose to go without CHAP, as iscsid lets it. Not with
          target-name.

  - name: settings
    doc: What a session asks for. Times are in seconds.
    attributes:
      - name: header-digest
        type: u32
        enum: digest
        doc: HeaderDigest. By default allow.
      - name: data-digest
        type: u32
        enum: digest
        doc: |
          DataDigest. By default allow. With prefer or require, recovery
          level 1 is offered too, unless the module's max_erl is 0.
      - name: max-recv-segment
        type: u32
        doc: Our MaxRecvDataSegmentLength. By default 262144.
        checks: {min: 512, max: 16777215}
      - name: first-burst
        type: u32
        doc: FirstBurstLength. By default 262144.
        checks: {min: 512, max: 16777215}
      - name: max-burst
        type: u32
        doc: MaxBurstLength. By default 16776192.
        checks: {min: 512, max: 16777215}
      - name: max-r2t
        type: u32
        doc: MaxOutstandingR2T. By default 1.
        checks: {min: 1, max: 65535}
      - name: initial-r2t
        type: u32
        doc: InitialR2T, as 0 or 1. By default 0.
        checks: {max: 1}
      - name: immediate-data
        type: u32
        doc: ImmediateData, as 0 or 1. By default 1.
        checks: {max: 1}
      - name: time-to-wait
        type: u32
        doc: DefaultTime2Wait. By default 0.
        checks: {max: 3600}
      - name: commands
        type: u32
        doc: Commands at once. By default the module's can_queue, or 128.
        checks: {min: 1, max: 10240}
      - name: queue-depth
        type: u32
        doc: Commands at once for each LUN. By default 128.
        checks: {min: 1, max: 4096}
      - name: recovery-timeout
        type: s32
        doc: |
          How long I/O waits for a new login, or a negative number for no
          limit. By default 120.
        checks: {max: 86400}
      - name: login-timeout
        type: u32
        doc: How long one login may take. By default 15.
        checks: {min: 1, max: 3600}
      - name: ping-interval
        type: u32
        doc: The silence before a ping, or 0 for no pings. By default 5.
        checks: {max: 3600}
      - name: ping-timeout
        type: u32
        doc: How long a ping may take, or 0 for no pings. By default 5.
        checks: {max: 3600}
      - name: abort-timeout
        type: u32
        doc: How long ABORT TASK may take. By default 15.
        checks: {min: 1, max: 3600}
      - name: lun-reset-timeout
        type: u32
        doc: How long LOGICAL UNIT RESET may take. By default 30.
        checks: {min: 1, max: 3600}
      - name: target-reset-timeout
        type: u32
        doc: How long TARGET WARM RESET may take. By default 30.
        checks: {min: 1, max: 3600}
      - name: scan
        type: u32
        doc: |
          Whether to look for LUNs and for new sizes, after each login and when
          the target reports a change, as 0 or 1. By default 1.
        checks: {max: 1}
      - name: connections
        type: u32
        doc: |
          How many connections to keep. They take the session's portal and the
          further routes in turn. By default one for each of those, which is
          also the least.
        checks: {min: 1, max: 16}
      - name: placement
        type: u32
        enum: placement
        doc: Which connection gets a new command. By default cpu.
      - name: erl
        type: u32
        doc: |
          The ErrorRecoveryLevel to offer, whatever the digests and the module's
          max_erl are.
        checks: {max: 2}
      - name: time-to-retain
        type: u32
        doc: DefaultTime2Retain, if level 2 is offered. By default 20.
        checks: {min: 1, max: 3600}
      - name: transport
        type: u32
        enum: transport
        doc: |
          By default tcp. The others take no interface, and at most 512 commands.
          Without the module ib_iser_rs, iser fails with EPROTONOSUPPORT.
      - name: mended-target
        type: u32
        doc: |
          Whether the target is free of the faults that its kind is known for,
          as 0 or 1. With 1, no feature is withheld as a precaution. By default
          the module's mended_targets.
        checks: {max: 1}
      - name: require-ipsec
        type: u32
        doc: |
          Whether each socket is tied to an IPsec association that encrypts, as
          0 or 1. By default 0. A connect without one fails with ENOKEY.
        checks: {max: 1}
      - name: poll-queues
        type: u32
        doc: |
          How many hardware queues to have for polled I/O, each with a connection
          beyond the number that connections gives. By default 0. The two must not
          come to more than 16.
        checks: {max: 15}

  - name: negotiated
    doc: The result of the current login.
    attributes:
      - name: header-digest
        type: flag
        doc: Headers have digests.
      - name: data-digest
        type: flag
        doc: Data has digests.
      - name: max-recv-segment
        type: u32
        doc: Our MaxRecvDataSegmentLength.
      - name: max-send-segment
        type: u32
        doc: The target's MaxRecvDataSegmentLength.
      - name: first-burst
        type: u32
        doc: FirstBurstLength.
      - name: max-burst
        type: u32
        doc: MaxBurstLength.
      - name: max-r2t
        type: u32
        doc: MaxOutstandingR2T.
      - name: initial-r2t
        type: flag
        doc: InitialR2T is Yes.
      - name: immediate-data
        type: flag
        doc: ImmediateData is Yes.
      - name: recovery-level
        type: u32
        doc: ErrorRecoveryLevel.
      - name: time-to-wait
        type: u32
        doc: DefaultTime2Wait, in seconds.
      - name: portal-group
        type: u32
        doc: TargetPortalGroupTag, if it is known.
      - name: chap-algorithm
        type: u32
        enum: algorithm
        doc: What CHAP used, if it ran.
      - name: mutual-chap
        type: flag
        doc: The target has proved itself.
      - name: logged-in-by
        type: u32
        enum: owner
        doc: Who ran this login.
      - name: max-connections
        type: u32
        doc: MaxConnections.
      - name: time-to-retain
        type: u32
        doc: DefaultTime2Retain, in seconds.
      - name: fast-abort
        type: flag
        doc: TaskReporting is FastAbort.

  - name: error
    doc: What ended a connection, or an attempt to make one.
    attributes:
      - name: reason
        type: u32
        enum: reason
        doc: Its kind.
      - name: message
        type: string
        doc: A description in English, which holds no text of the target's.
      - name: time
        type: uint
        doc: When it happened, in seconds since 1970.
      - name: login-status
        type: u32
        doc: Status-Class times 256 plus Status-Detail, for refused.
      - name: errno
        type: u32
        doc: The socket's error, if it had one.

  - name: counter
    doc: A recovery counter, as in the output of iscsiadm.
    attributes:
      - name: name
        type: string
        doc: Its name.
      - name: count
        type: uint
        doc: Its value.

  - name: bucket
    doc: A bucket of a histogram. Empty ones are left out.
    attributes:
      - name: limit-us
        type: u32
        doc: Its longest duration.
      - name: count
        type: uint
        doc: How many commands fell into it.

  - name: tcp
    doc: What TCP knows of a connection.
    attributes:
      - name: round-trip-us
        type: u32
        doc: The smoothed round-trip time.
      - name: min-round-trip-us
        type: u32
        doc: The shortest recent round trip.
      - name: retransmits
        type: u32
        doc: Segments that we sent again.
      - name: out-of-order
        type: u32
        doc: Packets that arrived behind a gap, which is how loss looks to us.
      - name: congestion-window
        type: u32
        doc: The congestion window, in segments.

  - name: pdus
    doc: How many PDUs of each kind have been sent or received. A count of 0 is left out.
    attributes:
      - name: nop-out
        type: uint
        doc: NOP-Out.
      - name: scsi-command
        type: uint
        doc: SCSI Command.
      - name: tmf-request
        type: uint
        doc: Task Management Function Request.
      - name: login-request
        type: uint
        doc: Login Request.
      - name: text-request
        type: uint
        doc: Text Request.
      - name: data-out
        type: uint
        doc: SCSI Data-Out.
      - name: logout-request
        type: uint
        doc: Logout Request.
      - name: snack
        type: uint
        doc: SNACK Request.
      - name: nop-in
        type: uint
        doc: NOP-In.
      - name: scsi-response
        type: uint
        doc: SCSI Response, or a Data-In that has a status.
      - name: tmf-response
        type: uint
        doc: Task Management Function Response.
      - name: text-response
        type: uint
        doc: Text Response.
      - name: data-in
        type: uint
        doc: SCSI Data-In.
      - name: logout-response
        type: uint
        doc: Logout Response.
      - name: r2t
        type: uint
        doc: Ready To Transfer.
      - name: async-message
        type: uint
        doc: Asynchronous Message.
      - name: reject
        type: uint
        doc: Reject.

  - name: statistics
    doc: A session's counters, which run on across logins.
    attributes:
      - name: logins
        type: uint
        doc: Logins that succeeded.
      - name: failed-logins
        type: uint
        doc: Connects and logins that failed.
      - name: commands
        type: uint
        doc: SCSI commands sent.
      - name: outstanding
        type: u32
        doc: Commands that are at the target now.
      - name: bytes-sent
        type: uint
        doc: Bytes sent, with headers and digests.
      - name: bytes-received
        type: uint
        doc: Bytes received, with headers and digests.
      - name: clock-ms
        type: uint
        doc: The age of the session.
      - name: busy-ms
        type: uint
        doc: Time with commands to do.
      - name: window-closed-ms
        type: uint
        doc: Busy time with commands held back by the target's CmdSN window.
      - name: network-ms
        type: uint
        doc: |
          Busy time in the middle of an arriving PDU, or with more than 64 KiB
          unacknowledged by TCP.
      - name: recovery
        type: nest
        nested-attributes: counter
        multi-attr: true
        doc: Digest errors, aborts, timeouts and the steps of recovery.
      - name: latency
        type: nest
        nested-attributes: bucket
        multi-attr: true
        doc: The time from taking a command to its status, shortest first.
      - name: tcp
        type: nest
        nested-attributes: tcp
        doc: Of the first connection that has a socket.
      - name: pdus
        type: nest
        nested-attributes: pdus
        doc: The PDUs of all connections.
      - name: latency-sum-us
        type: uint
        doc: The sum of the times that latency counts.

  - name: route
    doc: The way that a connection takes. What is left out is as for the session.
    attributes:
      - name: portal
        type: nest
        nested-attributes: endpoint
        doc: A portal of the session's portal group.
      - name: source
        type: binary
        display-hint: ipv4-or-v6
        doc: The local address to use.
        checks: {min-len: 4, max-len: 16}

  - name: connection
    doc: One of a session's connections.
    attributes:
      - name: id
        type: u32
        doc: Its CID. A new session login can renumber the connections.
      - name: state
        type: u32
        enum: connection-state
        doc: What it is doing.
      - name: route
        type: nest
        nested-attributes: route
        doc: The way that it was told to take.
      - name: peer
        type: nest
        nested-attributes: endpoint
        doc: Its far end, while it has a socket.
      - name: local
        type: nest
        nested-attributes: endpoint
        doc: Its near end.
      - name: commands
        type: uint
        doc: SCSI commands sent on it.
      - name: outstanding
        type: u32
        doc: Its commands that are at the target now.
      - name: bytes-sent
        type: uint
        doc: Bytes sent, with headers and digests.
      - name: bytes-received
        type: uint
        doc: Bytes received, with headers and digests.
      - name: tcp
        type: nest
        nested-attributes: tcp
        doc: Present while it has a socket.
      - name: error
        type: nest
        nested-attributes: error
        doc: What last ended it, or an attempt to make it, while the session went on.
      - name: logins
        type: uint
        doc: |
          Logins that succeeded under this CID. This and the following are
          absent until the CID has been used.
      - name: failures
        type: uint
        doc: How often it, or an attempt to make it, has failed.
      - name: recovery-counts
        type: uint
        multi-attr: true
        doc: Its share of each of the session's recovery counters, in their order.
      - name: latency-counts
        type: uint
        multi-attr: true
        doc: |
          Its commands by latency, in 12 buckets. The first is for less than 64
          microseconds, each next bound is four times higher, and the last
          bucket has none.
      - name: latency-sum-us
        type: uint
        doc: The sum of those times.
      - name: ipsec-cipher
        type: string
        doc: The kernel's name for the cipher that IPsec encrypts it with, if it does.
      - name: polled
        type: flag
        doc: It is kept for the commands of polled queues.

  - name: departure
    doc: One way in which the target has departed from RFC 7143 without harm.
    attributes:
      - name: name
        type: string
        doc: Its name.
      - name: meaning
        type: string
        doc: What the target did, in English.
      - name: count
        type: uint
        doc: How often.

  - name: withheld
    doc: A feature that the session goes without.
    attributes:
      - name: name
        type: string
        doc: Its name.
      - name: effect
        type: string
        doc: What the session does instead, in English.
      - name: reason
        type: string
        doc: Why, in English. It holds no text of the target's.

  - name: session
    attributes:
      - name: id
        type: u32
        doc: The N of sessionN in sysfs.
        checks: {min: 1}
      - name: target
        type: string
        doc: The target's iSCSI name.
        checks: {max-len: 223}
      - name: initiator
        type: string
        doc: The initiator's iSCSI name.
        checks: {max-len: 223}
      - name: host
        type: string
        doc: |
          The portal's host as the user wrote it, for sysfs and by-path links.
          By default the first address.
        checks: {max-len: 255}
      - name: portals
        type: nest
        nested-attributes: endpoint
        multi-attr: true
        doc: |
          Up to 8 addresses of the portal. They are tried in turn until the
          first login, and then only that one is kept.
      - name: isid
        type: binary
        display-hint: hex
        doc: |
          The ISID. In a request it begins with 0x80, or with 0x00023d to stand
          in for a session that iscsid once had. It is random by default.
        checks: {exact-len: 6}
      - name: interface
        type: string
        doc: The network interface to use. A link-local portal needs one.
        checks: {max-len: 15}
      - name: source
        type: binary
        display-hint: ipv4-or-v6
        doc: The local address to use.
        checks: {min-len: 4, max-len: 16}
      - name: settings
        type: nest
        nested-attributes: settings
        doc: |
          In a request, whatever is to differ. In a description, the timeouts,
          queue-depth, scan and require-ipsec, and for the kernel's sessions the digests.
      - name: chap
        type: nest
        nested-attributes: chap
        doc: With this, no login succeeds without CHAP, unless that is optional.
      - name: first-login-timeout
        type: u32
        doc: |
          The session removes itself if its first login is refused for good, or
          has not succeeded after this many seconds. By default 15. At 0 it
          keeps trying, whatever happens.
        checks: {max: 86400}
      - name: existed
        type: flag
        doc: The session was there already, and has been left as it is.
      - name: force
        type: flag
        doc: |
          In a removal, end the connection at once and fail all I/O. In an
          adoption, go ahead whoever is reconnecting the session.
      - name: owner
        type: u32
        enum: owner
        doc: Who has made the session, or has adopted it.
      - name: state
        type: u32
        enum: state
        doc: What it is doing.
      - name: io
        type: u32
        enum: io
        doc: What happens to new I/O.
      - name: peer
        type: nest
        nested-attributes: endpoint
        doc: The far end of the first connection that has a socket.
      - name: local
        type: nest
        nested-attributes: endpoint
        doc: Its near end.
      - name: negotiated
        type: nest
        nested-attributes: negotiated
        doc: Present while the session is logged in.
      - name: error
        type: nest
        nested-attributes: error
        doc: The last error. In an event, its cause.
      - name: statistics
        type: nest
        nested-attributes: statistics
        doc: The counters.
      - name: event
        type: u32
        enum: event
        doc: What has happened.
      - name: routes
        type: nest
        nested-attributes: route
        multi-attr: true
        doc: Up to 15 further routes for the session's connections.
      - name: route
        type: nest
        nested-attributes: route
        doc: The route of a new connection.
      - name: connection-id
        type: u32
        doc: A connection's CID.
        checks: {max: 15}
      - name: connections
        type: nest
        nested-attributes: connection
        multi-attr: true
        doc: The session's connections.
      - name: placement
        type: u32
        enum: placement
        doc: Which connection gets a new command.
      - name: transport
        type: u32
        enum: transport
        doc: What the session was asked to use.
      - name: carrier
        type: u32
        enum: transport
        doc: What it uses, tcp or iser. Present while it is logged in.
      - name: fallback
        type: nest
        nested-attributes: error
        doc: Why the carrier is tcp, if the transport is auto.
      - name: product
        type: string
        doc: The kind of target, if the driver recognises it. LIO, tgt or SPDK.
      - name: departures
        type: nest
        nested-attributes: departure
        multi-attr: true
        doc: The departures that the session has seen.
      - name: withheld
        type: nest
        nested-attributes: withheld
        multi-attr: true
        doc: The features that the session goes without.
      - name: replaced-luns
        type: uint
        multi-attr: true
        doc: |
          The LUNs, as in sysfs, whose disks fail all I/O because another volume
          has taken their place. At most the first 64 are listed.
      - name: lun
        type: uint
        doc: The LUN that an event is about, as in sysfs.
      - name: iface
        type: string
        doc: |
          The open-iscsi iface whose node record the session belongs to, which
          sysfs shows as ifacename. By default iscsictl, which stands for no
          record.
        checks: {max-len: 64}
      - name: root
        type: flag
        doc: The machine has booted from the session, so it is removed only by force.
      - name: missing-luns
        type: uint
        multi-attr: true
        doc: |
          The LUNs that have a disk, although the target last said that they
          have no volume. At most the first 64 are listed.
      - name: change
        type: u32
        enum: change-result
        doc: The result of the latest session-set that took a login.
      - name: change-error
        type: nest
        nested-attributes: error
        doc: Why that was refused.
      - name: socket
        type: u32
        doc: A file descriptor of the caller's.
      - name: redirect-host
        type: string
        doc: |
          The host name that the target has last redirected a login to. A
          session-set with this and peer supplies its address.
        checks: {max-len: 253}

operations:
  list:
    - name: session-get
      doc: Describes one session or all of them, whoever made them.
      attribute-set: session
      do:
        request:
          attributes: [id]
        reply: &description
          attributes:
            - id
            - target
            - initiator
            - host
            - portals
            - isid
            - interface
            - source
            - owner
            - state
            - io
            - peer
            - local
            - negotiated
            - error
            - statistics
            - connections
            - placement
            - transport
            - carrier
            - fallback
            - product
            - departures
            - withheld
            - replaced-luns
            - iface
            - root
            - settings
            - missing-luns
            - change
            - change-error
            - redirect-host
      dump:
        reply: *description

    - name: session-new
      doc: |
        Makes a session, and returns before it has logged in. It needs target,
        initiator and portals. If the kernel has a session with the same names,
        portal, interface and source, and with the same ISID if one is given,
        that one is returned.
      attribute-set: session
      flags: [admin-perm]
      do:
        request:
          attributes:
            - target
            - initiator
            - host
            - portals
            - isid
            - interface
            - source
            - settings
            - chap
            - first-login-timeout
            - routes
            - iface
            - root
        reply:
          attributes: [id, existed]

    - name: session-del
      doc: |
        Begins to remove a session: its disks are flushed and removed, and it
        logs out. Without force, this fails with ENOTCONN if the session has
        lost its connection, and with EROFS if it is a root session. A second
        request can add force.
      attribute-set: session
      flags: [admin-perm]
      do:
        request:
          attributes: [id, force]

    - name: session-reconnect
      doc: |
        Lets commands finish, logs out and logs in again. If there is no
        connection, it cuts the back-off short.
      attribute-set: session
      flags: [admin-perm]
      do:
        request:
          attributes: [id]

    - name: session-event
      doc: Something has happened to a session.
      attribute-set: session
      mcgrp: events
      event:
        attributes:
          - event
          - id
          - target
          - host
          - portals
          - owner
          - state
          - io
          - peer
          - error
          - connection-id
          - lun

    - name: connection-add
      doc: |
        Gives a session of either owner one more connection, and returns before
        that has logged in. It fails with ENOSPC at 16.
      attribute-set: session
      flags: [admin-perm]
      do:
        request:
          attributes: [id, route]
        reply:
          attributes: [id, connection-id]

    - name: connection-del
      doc: |
        Begins to remove a connection, which first finishes its commands. It
        fails with ENXIO if there is no such connection, and with EBUSY if no
        other is logged in while this one is, or if it is the last.
      attribute-set: session
      flags: [admin-perm]
      do:
        request:
          attributes: [id, connection-id]

    - name: policy-set
      doc: |
        Says how iscsid's sessions to a target are to be, from their next login
        on, in place of the module's parameters. Of the settings it takes
        connections, placement, erl, time-to-retain, mended-target, require-ipsec
        and poll-queues. There can be 1024 policies, and they hold for all network
        namespaces.
      attribute-set: session
      flags: [admin-perm]
      do:
        request:
          attributes: [target, settings, routes]

    - name: policy-del
      doc: Forgets a target's policy, if it has one.
      attribute-set: session
      flags: [admin-perm]
      do:
        request:
          attributes: [target]

    - name: policy-get
      doc: Describes one policy, or all. It fails with ENXIO if the target has none.
      attribute-set: session
      do:
        request:
          attributes: [target]
        reply: &policy
          attributes: [target, settings, routes]
      dump:
        reply: *policy

    - name: session-adopt
      doc: |
        Makes a session of iscsid's the kernel's own, without a new login. Of the
        settings it takes login-timeout and scan. It fails with EBUSY while
        iscsid is logging the session in or out. Without force, it fails with
        ENOTCONN unless iscsid's own login is up. It does nothing to a session
        that is the kernel's already.
      attribute-set: session
      flags: [admin-perm]
      do:
        request:
          attributes: [id, settings, root, force]

    - name: session-set
      doc: |
        Changes a live session. What the request leaves out stays, except that
        portals, routes and connections replace the further routes and the count
        of connections together. The timeouts, queue-depth and scan hold at
        once. For anything else the session logs out and in again, and goes back
        to its old settings if that login fails. This returns before then, and
        fails with EBUSY while another change is pending. commands and transport
        cannot change, and a session of iscsid's takes only scan.
      attribute-set: session
      flags: [admin-perm]
      do:
        request:
          attributes: [id, host, portals, settings, chap, routes, redirect-host, peer]

    - name: session-rescan
      doc: |
        Begins to look for new LUNs, and to check each disk's volume and size,
        whatever the setting scan is. The state is scanning until that has
        ended. It fails with ENOTCONN unless the session is logged in.
      attribute-set: session
      flags: [admin-perm]
      do:
        request:
          attributes: [id]

    - name: socket-protect
      doc: |
        Does for a TCP socket of the caller's, which is about to connect to peer,
        what require-ipsec does for a session's. It fails with EAGAIN while the
        association is being negotiated.
      attribute-set: session
      flags: [admin-perm]
      do:
        request:
          attributes: [socket, peer]

mcast-groups:
  list:
    - name: events
