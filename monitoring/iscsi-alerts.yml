# SPDX-License-Identifier: GPL-2.0
#
# Alert rules for Prometheus, on the output of `iscsictl metrics`.
groups:
  - name: iscsi
    rules:
      - alert: IscsiSessionDown
        expr: iscsi_session_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The session to {{ $labels.target }} at {{ $labels.portal }} is down"
      - alert: IscsiSavedSessionMissing
        expr: iscsi_saved_session_present == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The saved session {{ $labels.name }} is not there"
      - alert: IscsiSavedSessionUnreadable
        expr: iscsi_unreadable_saved_sessions > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A saved session would not come up: run `iscsictl saved`"
      - alert: IscsiDriverMissing
        expr: iscsi_driver_loaded == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "iscsi_tcp_rs is not loaded: run `iscsictl doctor`"
      - alert: IscsiDiskReplaced
        expr: iscsi_session_replaced_disks > 0
        labels: {severity: critical}
        annotations:
          summary: "A LUN of {{ $labels.target }} has become another volume"
      - alert: IscsiConnectionDown
        expr: iscsi_connection_up == 0 and ignoring (connection) iscsi_session_up == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Connection {{ $labels.connection }} to {{ $labels.target }} is down"
      - alert: IscsiSessionFlapping
        expr: increase(iscsi_session_reconnects_total[15m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "The session to {{ $labels.target }} keeps reconnecting"
      - alert: IscsiDigestErrors
        expr: increase(iscsi_session_recovery_total{kind=~".*_digest_errors"}[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Data from {{ $labels.target }} arrives damaged"
      # The collector serves an old file for ever.
      - alert: IscsiMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~".*iscsi\\.prom"} > 300
        labels: {severity: warning}
        annotations:
          summary: "The iSCSI metrics are no longer refreshed"
