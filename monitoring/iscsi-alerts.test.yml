# SPDX-License-Identifier: GPL-2.0
#
# For `promtool test rules`. The target "good" has only hiccups, which must not alert.
rule_files: [iscsi-alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'iscsi_session_up{target="good"}', values: 1x18 1 0}
      - {series: 'iscsi_session_up{target="down"}', values: 0x20}
      - {series: 'iscsi_session_up{target="lame"}', values: 1x20}
      - {series: 'iscsi_connection_up{target="good",connection="0"}', values: 1x17 0x2}
      - {series: 'iscsi_connection_up{target="down",connection="0"}', values: 0x20}
      - {series: 'iscsi_connection_up{target="lame",connection="1"}', values: 0x20}
      - {series: 'iscsi_saved_session_present{target="good"}', values: 1x17 0x2}
      - {series: 'iscsi_saved_session_present{target="absent"}', values: 0x20}
      - {series: 'iscsi_session_replaced_disks{target="good"}', values: 0x20}
      - {series: 'iscsi_session_replaced_disks{target="swapped"}', values: 1x20}
      - {series: 'iscsi_session_reconnects_total{target="good"}', values: 0x10 1x9}
      - {series: 'iscsi_session_reconnects_total{target="flapping"}', values: 0+1x20}
      - {series: 'iscsi_session_recovery_total{target="good",kind="data_acks"}', values: 0+1x20}
      - {series: 'iscsi_session_recovery_total{target="noisy",kind="data_digest_errors"}', values: 0x10 1x9}
      - {series: 'node_textfile_mtime_seconds{target="good",file="/x/iscsi.prom"}', values: 0+60x20}
      - {series: 'node_textfile_mtime_seconds{target="stale",file="/x/iscsi.prom"}', values: 0x20}
      - {series: 'iscsi_unreadable_saved_sessions{target="good"}', values: 0x17 1x2}
      - {series: 'iscsi_unreadable_saved_sessions{target="typo"}', values: 1x20}
      - {series: 'iscsi_driver_loaded{target="good"}', values: 1x17 0x2}
      - {series: 'iscsi_driver_loaded{target="stock"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname, target) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="IscsiSessionDown",target="down"}', value: 1}
          - {labels: '{alertname="IscsiConnectionDown",target="lame"}', value: 1}
          - {labels: '{alertname="IscsiSavedSessionMissing",target="absent"}', value: 1}
          - {labels: '{alertname="IscsiDiskReplaced",target="swapped"}', value: 1}
          - {labels: '{alertname="IscsiSessionFlapping",target="flapping"}', value: 1}
          - {labels: '{alertname="IscsiDigestErrors",target="noisy"}', value: 1}
          - {labels: '{alertname="IscsiMetricsStale",target="stale"}', value: 1}
          - {labels: '{alertname="IscsiSavedSessionUnreadable",target="typo"}', value: 1}
          - {labels: '{alertname="IscsiDriverMissing",target="stock"}', value: 1}
