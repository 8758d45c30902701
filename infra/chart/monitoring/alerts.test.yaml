# promtool test rules alerts.test.yaml
#
# Each case lists all that fires, so it also shows that nothing else does.
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: A restart, a takeover and an upgrade pass in silence
    interval: 1m
    input_series:
      - {series: 'sakia_build_info{job="a", instance="0", version="1"}', values: 1x5 stale}
      - {series: 'sakia_build_info{job="a", instance="0", version="2"}', values: _x8 1x60}
      - {series: 'sakia_build_info{job="a", instance="1", version="1"}', values: 1x12 stale}
      - {series: 'sakia_build_info{job="a", instance="1", version="2"}', values: _x14 1x60}
      - {series: 'up{job="a", instance="0"}', values: 1x5 0 0 1x60}
      - {series: 'sakia_ready{job="a", instance="0"}', values: 1x5 stale _ 1x60}
      - {series: 'sakia_ready{job="a", instance="1"}', values: 1x12 0 1x60}
      - {series: 'sakia_sequencer{job="a", instance="1"}', values: 0x6 1x60}
      - {series: 'sakia_sequencer{job="a", instance="0"}', values: 1x5 0x60}
      - {series: 'sakia_takeovers_total{job="a", instance="1"}', values: 0x6 1x60}
      - {series: 'sakia_journal_slot{job="a", instance="0"}', values: 0+600x70}
      - {series: 'sakia_journal_slot{job="a", instance="1"}', values: 5+600x70}
    promql_expr_test:
      - expr: &firing count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples: []
      - {expr: *firing, eval_time: 7m, exp_samples: []}
      - {expr: *firing, eval_time: 13m, exp_samples: []}
      - {expr: *firing, eval_time: 65m, exp_samples: []}

  - name: A new cluster has a broker with a wrong clock
    interval: 1m
    input_series:
      - {series: 'sakia_finding{job="a", instance="0", id="clock-wrong"}', values: 1x5}
      - {series: 'sakia_finding{job="a", instance="0", id="cluster-new"}', values: 1x5}
      - {series: 'sakia_finding{job="a", instance="1", id="clock-wrong"}', values: 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="SakiaFinding", job="a", instance="0", id="clock-wrong"}', value: 1}

  - name: Every broker of one cluster vanishes
    interval: 1m
    input_series:
      - {series: 'sakia_build_info{job="a", instance="0", version="1"}', values: 1x5 stale}
      - {series: 'sakia_ready{job="a", instance="0"}', values: 1x5 stale}
      - {series: 'sakia_build_info{job="b", instance="0", version="1"}', values: 1x70}
      - {series: 'sakia_ready{job="b", instance="0"}', values: 1x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - {labels: '{alertname="SakiaNoBrokerReady", job="a"}', value: 1}

  - name: One broker is down, one never joins, and none leads
    interval: 1m
    input_series:
      - {series: 'sakia_build_info{job="a", instance="0", version="1"}', values: 1x70}
      - {series: 'sakia_ready{job="a", instance="0"}', values: 1x70}
      - {series: 'sakia_sequencer{job="a", instance="0"}', values: 0x70}
      - {series: 'sakia_build_info{job="a", instance="1", version="1"}', values: 1x70}
      - {series: 'up{job="a", instance="2"}', values: 0x70}
      - {series: 'up{job="other", instance="0"}', values: 0x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SakiaNoSequencer", job="a"}', value: 1}
          - {labels: '{alertname="SakiaBrokerNotReady", job="a", instance="1", version="1"}', value: 1}
          - {labels: '{alertname="SakiaBrokerDown", job="a", instance="2"}', value: 1}

  - name: A follower stops applying while the others trade the role
    interval: 1m
    input_series:
      - {series: 'sakia_journal_slot{job="a", instance="0"}', values: 0+600x30}
      - {series: 'sakia_journal_slot{job="a", instance="1"}', values: 0x30}
      - {series: 'sakia_takeovers_total{job="a", instance="0"}', values: 0+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SakiaBrokerLagging", job="a", instance="1"}', value: 1}
          - {labels: '{alertname="SakiaSequencerFlapping", job="a"}', value: 1}

  - name: An upgrade stalls
    interval: 1m
    input_series:
      - {series: 'sakia_build_info{job="a", instance="0", version="1"}', values: 1x70}
      - {series: 'sakia_build_info{job="a", instance="1", version="2"}', values: 1x70}
      - {series: 'sakia_ready{job="a", instance="0"}', values: 1x70}
      - {series: 'sakia_ready{job="a", instance="1"}', values: 1x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 59m, exp_samples: []}
      - expr: *firing
        eval_time: 61m
        exp_samples:
          - {labels: '{alertname="SakiaVersionSkew", job="a"}', value: 1}

  - name: The first damaged read fires, and so does a later one
    interval: 1m
    input_series:
      - {series: 'sakia_damaged_reads_total{job="a", instance="0"}', values: _x5 1x80 2x10}
    promql_expr_test:
      - {expr: *firing, eval_time: 4m, exp_samples: []}
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="SakiaObjectDamaged", job="a", instance="0"}', value: 1}
      - {expr: *firing, eval_time: 80m, exp_samples: []}
      - expr: *firing
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="SakiaObjectDamaged", job="a", instance="0"}', value: 1}

  - name: Absent keys and lost races are no failures of the store
    interval: 1m
    input_series:
      - {series: 'sakia_store_requests_total{job="a", instance="0", outcome="ok"}', values: 0+60x30}
      - {series: 'sakia_store_requests_total{job="a", instance="0", outcome="refused"}', values: 0+60x30}
      - {series: 'sakia_store_requests_total{job="a", instance="1", outcome="absent"}', values: 0+60x30}
      - {series: 'sakia_store_requests_total{job="a", instance="1", outcome="exists"}', values: 0+60x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SakiaStoreFailing", job="a", instance="0"}', value: 1}

  - name: A slow store makes slow writes
    interval: 1m
    input_series:
      - {series: 'sakia_store_request_duration_seconds_bucket{job="a", operation="create", le="1"}', values: 0x30}
      - {series: 'sakia_store_request_duration_seconds_bucket{job="a", operation="create", le="5"}', values: 0+60x30}
      - {series: 'sakia_store_request_duration_seconds_bucket{job="a", operation="create", le="+Inf"}', values: 0+60x30}
      - {series: 'sakia_store_request_duration_seconds_bucket{job="b", operation="list", le="1"}', values: 0x30}
      - {series: 'sakia_store_request_duration_seconds_bucket{job="b", operation="list", le="5"}', values: 0+60x30}
      - {series: 'sakia_store_request_duration_seconds_bucket{job="b", operation="list", le="+Inf"}', values: 0+60x30}
      - {series: 'sakia_ack_seconds_bucket{job="a", le="1"}', values: 0x30}
      - {series: 'sakia_ack_seconds_bucket{job="a", le="5"}', values: 0+60x30}
      - {series: 'sakia_ack_seconds_bucket{job="a", le="+Inf"}', values: 0+60x30}
      - {series: 'sakia_ack_seconds_bucket{job="b", le="1"}', values: 0+60x30}
      - {series: 'sakia_ack_seconds_bucket{job="b", le="5"}', values: 0+60x30}
      - {series: 'sakia_ack_seconds_bucket{job="b", le="+Inf"}', values: 0+60x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 5m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SakiaStoreSlow", job="a", operation="create"}', value: 1}
          - {labels: '{alertname="SakiaAcksSlow", job="a"}', value: 1}

  - name: Background work that keeps failing fires, and one failure does not
    interval: 1m
    input_series:
      - {series: 'sakia_tiering_failures_total{job="a", instance="0"}', values: 0+1x50}
      - {series: 'sakia_tiering_failures_total{job="b", instance="0"}', values: 0 1x50}
      - {series: 'sakia_compaction_failures_total{job="a", instance="0"}', values: 0+1x50}
      - {series: 'sakia_compaction_failures_total{job="b", instance="0"}', values: 0 1x50}
      - {series: 'sakia_gc_failures_total{job="a", instance="0"}', values: 0+1x50}
      - {series: 'sakia_gc_failures_total{job="b", instance="0"}', values: 0 1x50}
      - {series: 'sakia_audit_failures_total{job="a", instance="0"}', values: 0+1x50}
      - {series: 'sakia_audit_failures_total{job="b", instance="0"}', values: 0 1x50}
      - {series: 'sakia_untiered_extents{job="a", instance="0"}', values: 140000x50}
      - {series: 'sakia_untiered_extents{job="b", instance="0"}', values: 70000x50}
      - {series: 'sakia_limit{job="a", instance="0", limit="untiered-extents"}', values: 262144x50}
      - {series: 'sakia_limit{job="b", instance="0", limit="untiered-extents"}', values: 262144x50}
    promql_expr_test:
      - {expr: *firing, eval_time: 10m, exp_samples: []}
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SakiaTieringFailing", job="a"}', value: 1}
          - {labels: '{alertname="SakiaCompactionFailing", job="a"}', value: 1}
          - {labels: '{alertname="SakiaCollectionFailing", job="a"}', value: 1}
          - {labels: '{alertname="SakiaAuditFailing", job="a"}', value: 1}
          - {labels: '{alertname="SakiaTieringBehind", job="a"}', value: 1}

  - name: Only a lag that is large and grows fires, wherever the group moves
    interval: 1m
    input_series:
      - {series: 'sakia_group_lag{job="a", instance="0", group="growing", topic="t"}', values: 20000+100x19 0x30}
      - {series: 'sakia_group_lag{job="a", instance="1", group="growing", topic="t"}', values: _x20 22000+100x30}
      - {series: 'sakia_group_lag{job="a", instance="0", group="shrinking", topic="t"}', values: 90000-100x50}
      - {series: 'sakia_group_lag{job="a", instance="0", group="small", topic="t"}', values: 0+10x50}
    promql_expr_test:
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="SakiaGroupFallingBehind", job="a", group="growing", topic="t"}', value: 1}

  - name: A queue stalls, repeats or gives up, and an idle or a busy one or a consumer group does not
    interval: 1m
    input_series:
      - {series: 'sakia_group_lag{job="a", instance="0", group="stalled", topic="t"}', values: 5x30}
      - {series: 'sakia_share_deliveries_total{job="a", instance="0", group="stalled", topic="t"}', values: 90x30}
      - {series: 'sakia_group_lag{job="a", instance="0", group="idle", topic="t"}', values: 0x30}
      - {series: 'sakia_share_deliveries_total{job="a", instance="0", group="idle", topic="t"}', values: 90x30}
      - {series: 'sakia_share_redeliveries_total{job="a", instance="0", group="idle", topic="t"}', values: 80x30}
      - {series: 'sakia_share_given_up_total{job="a", instance="0", group="idle", topic="t"}', values: 9x30}
      - {series: 'sakia_group_lag{job="a", instance="0", group="busy", topic="t"}', values: 5x30}
      - {series: 'sakia_share_deliveries_total{job="a", instance="0", group="busy", topic="t"}', values: 0+10x30}
      - {series: 'sakia_share_redeliveries_total{job="a", instance="0", group="busy", topic="t"}', values: 0+4x30}
      - {series: 'sakia_group_lag{job="a", instance="0", group="consumers", topic="t"}', values: 5x30}
      - {series: 'sakia_share_deliveries_total{job="a", instance="0", group="failing", topic="t"}', values: 0+10x30}
      - {series: 'sakia_share_redeliveries_total{job="a", instance="0", group="failing", topic="t"}', values: 0+8x30}
      - {series: 'sakia_share_given_up_total{job="a", instance="0", group="failing", topic="t"}', values: 0+2x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="SakiaQueueStalled", job="a", group="stalled", topic="t"}', value: 1}
          - {labels: '{alertname="SakiaQueueRedelivering", job="a", group="failing", topic="t"}', value: 1}
          - {labels: '{alertname="SakiaQueueGivingUp", job="a", group="failing", topic="t"}', value: 1}

  - name: Clients are turned away, and failed handshakes are no failed logins
    interval: 1m
    input_series:
      - {series: 'sakia_connections_refused_total{job="a", instance="0", reason="max-connections"}', values: 0+5x50}
      - {series: 'sakia_connections_refused_total{job="a", instance="0", reason="not-ready"}', values: 0+5x50}
      - {series: 'sakia_logins_total{job="a", instance="0", mechanism="PLAIN", outcome="failed"}', values: 0+120x50}
      - {series: 'sakia_logins_total{job="b", instance="0", mechanism="TLS", outcome="failed"}', values: 0+120x50}
      - {series: 'sakia_jwks_fetches_total{job="a", instance="0", outcome="failed"}', values: 0+1x50}
      - {series: 'sakia_jwks_fetches_total{job="a", instance="1", outcome="ok"}', values: 0+1x50}
    promql_expr_test:
      - expr: *firing
        eval_time: 40m
        exp_samples:
          - {labels: '{alertname="SakiaConnectionsRefused", job="a", instance="0", reason="max-connections"}', value: 1}
          - {labels: '{alertname="SakiaLoginsFailing", job="a"}', value: 1}
          - {labels: '{alertname="SakiaIssuerUnreachable", job="a", instance="0", outcome="failed"}', value: 1}

  - name: One certificate has six days left, and another eight
    interval: 1m
    input_series:
      - {series: 'sakia_tls_certificate_expiry_timestamp_seconds{job="a", listener="default"}', values: 518400x30}
      - {series: 'sakia_tls_certificate_expiry_timestamp_seconds{job="a", listener="external"}', values: 691200x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="SakiaCertificateExpiring", job="a", listener="default"}', value: 1}

  - name: An export that has missed records long ago is replaced, beside a sound broker, in silence
    interval: 1m
    input_series:
      - {series: 'sakia_build_info{job="a", instance="0"}', values: 1x90}
      - {series: 'sakia_ready{job="a", instance="0"}', values: 1x90}
      - {series: 'up{job="a/export/a", instance="old"}', values: 1x20 stale}
      - {series: 'up{job="a/export/a", instance="new"}', values: _x19 0 0 0 1x70}
      - {series: 'sakia_export_missed_offsets{job="a/export/a", instance="old", topic="t"}', values: 500x20 stale}
      - {series: 'sakia_export_missed_offsets{job="a/export/a", instance="new", topic="t"}', values: _x22 500x70}
      - {series: 'sakia_export_retention_used_ratio{job="a/export/a", instance="new", topic="t"}', values: _x22 0.6 0.4x70}
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 23m, exp_samples: []}
      - {expr: *firing, eval_time: 33m, exp_samples: []}
      - {expr: *firing, eval_time: 85m, exp_samples: []}

  - name: Retention gains on an export, and overtakes it
    interval: 1m
    input_series:
      - {series: 'sakia_export_retention_used_ratio{job="a/export/a", topic="t"}', values: 0.6x10 0.95x9 0x70}
      - {series: 'sakia_export_missed_offsets{job="a/export/a", topic="t"}', values: 5x20 9x70}
    promql_expr_test:
      - expr: *firing
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="SakiaExportFallingBehind", job="a/export/a", topic="t"}', value: 1}
      - expr: *firing
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="SakiaExportFallingBehind", job="a/export/a", topic="t"}', value: 1}
          - {labels: '{alertname="SakiaExportNearlyOvertaken", job="a/export/a", topic="t"}', value: 1}
      - expr: *firing
        eval_time: 21m
        exp_samples:
          - {labels: '{alertname="SakiaExportMissedRecords", job="a/export/a", topic="t"}', value: 1}
      - {expr: *firing, eval_time: 85m, exp_samples: []}

  - name: An export that names no topics comes back after hours, and has missed records
    interval: 1m
    input_series:
      - {series: 'sakia_export_missed_offsets{job="a/export/a", instance="old"}', values: 0x5 stale}
      - {series: 'sakia_export_missed_offsets{job="a/export/a", instance="new"}', values: _x130 9x10}
    promql_expr_test:
      - expr: *firing
        eval_time: 135m
        exp_samples:
          - {labels: '{alertname="SakiaExportMissedRecords", job="a/export/a"}', value: 1}

  - name: One export is stalled, one catches up in a long round, and one pauses for an hour
    interval: 1m
    input_series:
      - {series: 'sakia_export_round_timestamp_seconds{job="a/export/stalled"}', values: 0x40}
      - {series: 'sakia_export_round_timestamp_seconds{job="a/export/busy"}', values: 0x40}
      - {series: 'sakia_export_round_timestamp_seconds{job="a/export/hourly"}', values: 0x40}
      - {series: 'sakia_export_interval_seconds{job="a/export/stalled"}', values: 60x40}
      - {series: 'sakia_export_interval_seconds{job="a/export/busy"}', values: 60x40}
      - {series: 'sakia_export_interval_seconds{job="a/export/hourly"}', values: 3600x40}
      - {series: 'sakia_export_records_total{job="a/export/busy", topic="t"}', values: 0+1000x40}
    promql_expr_test:
      - {expr: *firing, eval_time: 30m, exp_samples: []}
      - expr: *firing
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="SakiaExportStalled", job="a/export/stalled"}', value: 1}

  - name: One export never starts, one keeps exiting and one is gone, and none is taken for a broker
    interval: 1m
    input_series:
      - {series: 'sakia_build_info{job="a", instance="0"}', values: 1x30}
      - {series: 'sakia_ready{job="a", instance="0"}', values: 1x30}
      - {series: 'up{job="a/export/never"}', values: 0x30}
      - {series: 'up{job="a/export/exits"}', values: 1 0x4 1 0x4 1 0x4 1 0x4 1 0x4 1}
      - {series: 'up{job="a/export/gone"}', values: 1x5 stale}
    promql_expr_test:
      - expr: *firing
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SakiaExportDown", job="a/export/never"}', value: 1}
          - {labels: '{alertname="SakiaExportDown", job="a/export/exits"}', value: 1}
          - {labels: '{alertname="SakiaExportDown", job="a/export/gone"}', value: 1}

  - name: A verify job fails
    interval: 1m
    input_series:
      - {series: 'kube_job_failed{job="a", condition="true", job_name="sakia-verify-1"}', values: 1x5}
      - {series: 'kube_job_failed{job="a", condition="false", job_name="sakia-verify-2"}', values: 1x5}
      - {series: 'kube_job_failed{job="a", condition="true", job_name="sakia-verify-2"}', values: 0x5}
      - {series: 'kube_job_failed{job="a", condition="true", job_name="other-1"}', values: 1x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="SakiaVerifyFailed", job="a", condition="true", job_name="sakia-verify-1"}', value: 1}

  - name: A verify job last passed three days ago, or never
    interval: 1m
    input_series:
      - {series: 'kube_cronjob_created{job="a", cronjob="never-sakia-verify"}', values: -259200x5}
      - {series: 'kube_cronjob_created{job="a", cronjob="old-sakia-verify"}', values: -259200x5}
      - {series: 'kube_cronjob_created{job="a", cronjob="fine-sakia-verify"}', values: -259200x5}
      - {series: 'kube_cronjob_status_last_successful_time{job="a", cronjob="old-sakia-verify"}', values: -259200x5}
      - {series: 'kube_cronjob_status_last_successful_time{job="a", cronjob="fine-sakia-verify"}', values: 0x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="SakiaVerifyOverdue", job="a", cronjob="never-sakia-verify"}', value: 1}
          - {labels: '{alertname="SakiaVerifyOverdue", job="a", cronjob="old-sakia-verify"}', value: 1}
