# Each `job` is one cluster. docs/operations.md says what to do about each alert.
groups:
  - name: sakia-availability
    rules:
      - alert: SakiaNoBrokerReady
        expr: group by (job) (last_over_time(sakia_build_info[1d])) unless on (job) sakia_ready == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No broker of {{ $labels.job }} is serving clients."}
      - alert: SakiaNoSequencer
        expr: sum by (job) (sakia_sequencer) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No broker of {{ $labels.job }} is the sequencer, so nothing can be written."}
      - alert: SakiaFinding
        # The doctor only notes the others.
        expr: sakia_finding{id!~"cluster-new|copy-kept|fork-attached|pin-old|importing|store-straggling|names-withheld|producer-held-back"} == 1
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} reports {{ $labels.id }}."}
      - alert: SakiaBrokerDown
        expr: up == 0 and on (job) last_over_time(sakia_build_info[1d])
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot be scraped."}
      - alert: SakiaBrokerNotReady
        # A broker that is still reading the journal has no sakia_ready.
        expr: sakia_build_info unless on (job, instance) sakia_ready == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} runs, but cannot serve clients."}
      - alert: SakiaBrokerLagging
        expr: sakia_journal_slot < on (job) group_left max by (job) (sakia_journal_slot offset 1m)
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is over a minute behind in the journal."}
      - alert: SakiaSequencerFlapping
        expr: sum by (job) (increase(sakia_takeovers_total[15m])) > 5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The brokers of {{ $labels.job }} keep taking over from each other."}
      - alert: SakiaVersionSkew
        expr: count by (job) (group by (job, version) (sakia_build_info)) > 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.job }} has run several releases for an hour."}

  - name: sakia-store
    rules:
      - alert: SakiaObjectDamaged
        # The counter first appears at 1, which increase() cannot see.
        expr: >-
          increase(sakia_damaged_reads_total[1h]) > 0
          or (sakia_damaged_reads_total > 0 unless sakia_damaged_reads_total offset 1h)
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} met a damaged or missing object. Its log names it."}
      - alert: SakiaStoreFailing
        expr: >-
          sum by (job, instance) (rate(sakia_store_requests_total{outcome=~"transient|refused"}[5m]))
          / sum by (job, instance) (rate(sakia_store_requests_total[5m])) > 0.1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "Over a tenth of the store requests of {{ $labels.instance }} fail."}
      - alert: SakiaStoreSlow
        expr: >-
          histogram_quantile(0.5, sum by (job, operation, le)
          (rate(sakia_store_request_duration_seconds_bucket{operation=~"create|get"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The store of {{ $labels.job }} takes over a second to {{ $labels.operation }}."}
      - alert: SakiaTieringBehind
        # Half of the number at which producers must wait.
        expr: max by (job) (sakia_untiered_extents) > max by (job) (sakia_limit{limit="untiered-extents"}) / 2
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Tiering is not keeping up in {{ $labels.job }}."}
      - alert: SakiaTieringFailing
        expr: sum by (job) (increase(sakia_tiering_failures_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Tiering keeps failing in {{ $labels.job }}."}
      - alert: SakiaCompactionFailing
        expr: sum by (job) (increase(sakia_compaction_failures_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Compaction keeps failing in {{ $labels.job }}."}
      - alert: SakiaCollectionFailing
        expr: sum by (job) (increase(sakia_gc_failures_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Garbage collection keeps failing in {{ $labels.job }}."}
      - alert: SakiaAuditFailing
        expr: sum by (job) (increase(sakia_audit_failures_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "The audit chain cannot be extended in {{ $labels.job }}."}

  - name: sakia-clients
    rules:
      - alert: SakiaAcksSlow
        expr: histogram_quantile(0.99, sum by (job, le) (rate(sakia_ack_seconds_bucket[5m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "One write in a hundred to {{ $labels.job }} takes over 2.5 s."}
      - alert: SakiaGroupFallingBehind
        expr: >-
          sum by (job, group, topic) (sakia_group_lag) > 10000
          and sum by (job, group, topic) (sakia_group_lag) > sum by (job, group, topic) (sakia_group_lag offset 15m)
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The lag of {{ $labels.group }} on {{ $labels.topic }} keeps growing."}
      - alert: SakiaQueueStalled
        # Only a share group has deliveries.
        expr: >-
          sum by (job, group, topic) (sakia_group_lag) > 0
          and sum by (job, group, topic) (rate(sakia_share_deliveries_total[5m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Records of {{ $labels.topic }} wait, and {{ $labels.group }} is taking none."}
      - alert: SakiaQueueRedelivering
        expr: >-
          sum by (job, group, topic) (rate(sakia_share_redeliveries_total[5m]))
          / sum by (job, group, topic) (rate(sakia_share_deliveries_total[5m])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Most deliveries of {{ $labels.topic }} to {{ $labels.group }} are redeliveries."}
      - alert: SakiaQueueGivingUp
        expr: sum by (job, group, topic) (increase(sakia_share_given_up_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.group }} keeps giving up records of {{ $labels.topic }}."}
      - alert: SakiaConnectionsRefused
        expr: rate(sakia_connections_refused_total{reason!="not-ready"}[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} turns clients away at {{ $labels.reason }}."}
      - alert: SakiaLoginsFailing
        expr: sum by (job) (rate(sakia_logins_total{outcome="failed", mechanism!="TLS"}[5m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Over one login a second fails in {{ $labels.job }}."}
      - alert: SakiaIssuerUnreachable
        expr: increase(sakia_jwks_fetches_total{outcome="failed"}[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot fetch the keys of the tokens' issuer."}
      - alert: SakiaCertificateExpiring
        expr: min by (job, listener) (sakia_tls_certificate_expiry_timestamp_seconds) - time() < 7 * 86400
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "A certificate of {{ $labels.job }} has less than a week left."}

  # Here each `job` is one export, named CLUSTER/export/NAME. It has two pods during an update.
  - name: sakia-export
    rules:
      - alert: SakiaExportFallingBehind
        expr: max by (job, topic) (sakia_export_retention_used_ratio) > 0.5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: '{{ $labels.job }} is behind by half the retention of {{ or $labels.topic "a topic" }}.'}
      - alert: SakiaExportNearlyOvertaken
        expr: max by (job, topic) (sakia_export_retention_used_ratio) > 0.9
        labels: {severity: critical}
        annotations: {summary: 'Retention will soon remove records of {{ or $labels.topic "a topic" }} that {{ $labels.job }} has not exported.'}
      - alert: SakiaExportMissedRecords
        # The gauge covers earlier runs, so only a rise counts. The long look back sees one across an outage of the export,
        # and the short one serves an export that is under an hour old.
        expr: >-
          max by (job, topic) (sakia_export_missed_offsets)
          > (max by (job, topic) (last_over_time(sakia_export_missed_offsets[2w] offset 1h))
          or min by (job, topic) (min_over_time(sakia_export_missed_offsets[1h])))
        labels: {severity: critical}
        annotations: {summary: 'Records of {{ or $labels.topic "a topic" }} were removed before {{ $labels.job }} exported them.'}
      - alert: SakiaExportStalled
        # A round that catches up may take hours, but it writes records meanwhile.
        expr: >-
          time() - max by (job) (sakia_export_round_timestamp_seconds) > max by (job) (sakia_export_interval_seconds) + 1800
          unless sum by (job) (increase(sakia_export_records_total[30m])) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.job }} runs, but completes no round and writes no records."}
      - alert: SakiaExportDown
        # An average, since an export that keeps exiting is scraped now and then.
        expr: >-
          group by (job) (last_over_time(up{job=~".+/export/.+"}[1d]))
          unless on (job) avg_over_time(up{job=~".+/export/.+"}[10m]) > 0.8
        for: 10m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.job }} is not running, or cannot be scraped."}

  # The chart's CronJob, as kube-state-metrics sees it.
  - name: sakia-verify
    rules:
      - alert: SakiaVerifyFailed
        expr: kube_job_failed{condition="true", job_name=~".*sakia.*-verify-.*"} == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.job_name }} found damage, or could not read the store."}
      - alert: SakiaVerifyOverdue
        expr: >-
          time() - (kube_cronjob_status_last_successful_time{cronjob=~".*sakia.*-verify"}
          or kube_cronjob_created{cronjob=~".*sakia.*-verify"}) > 2 * 86400
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.cronjob }} has not succeeded for two days."}
