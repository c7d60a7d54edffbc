# Each alert has an entry in docs/runbook.md. They expect the job "herdbook", scraped with honor_labels.
groups:
  - name: herdbook
    rules:
      - alert: HerdbookDown
        expr: max by (job, namespace) (up{job="herdbook"}) == 0 or absent(up{job="herdbook"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: herdbook does not answer, so no machine is repaired or scaled.

      # Only with PostgreSQL.
      - alert: HerdbookNoLeader
        expr: max by (namespace) (herdbook_leader) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica of herdbook leads, so no machine is repaired or scaled.

      - alert: HerdbookPoolBlind
        expr: max by (namespace, pool) (herdbook_pool_waiting{reason="Blind"}) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: herdbook cannot see the cluster or provider of {{ $labels.namespace }}/{{ $labels.pool }}.

      - alert: HerdbookBrakeOn
        expr: max by (namespace, pool) (herdbook_pool_waiting{reason="Brake"}) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: So many machines are unhealthy that repairs of {{ $labels.namespace }}/{{ $labels.pool }} have stopped.

      # The reason can come and go with each attempt.
      - alert: HerdbookPoolStalled
        expr: max by (namespace, pool, reason) (max_over_time(herdbook_pool_waiting{reason=~"Backoff|Addresses|Foreign"}[3m])) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} is held up by {{ $labels.reason }}."

      - alert: HerdbookPoolShort
        expr: |
          max by (namespace, pool) (herdbook_machines{phase="Ready"}) < max by (namespace, pool) (herdbook_pool_desired_machines)
          unless on (namespace, pool) herdbook_pool_condition{type="Paused"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} has had too few ready machines for 30 minutes."

      # A long rollout always has a drain under way, but it also goes on removing.
      - alert: HerdbookDrainStuck
        expr: |
          max by (namespace, pool) (herdbook_machines{phase="Draining"}) > 0
          unless on (namespace, pool) increase(herdbook_decisions_total{action="remove"}[30m]) > 0
          unless on (namespace, pool) herdbook_pool_condition{type="Paused"} == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A drain in {{ $labels.namespace }}/{{ $labels.pool }} does not end.

      - alert: HerdbookReplicasContested
        expr: max by (namespace, pool) (herdbook_pool_condition{type="ReplicasContested"}) == 1
        labels: {severity: warning}
        annotations:
          summary: Two writers undo each other's count of {{ $labels.namespace }}/{{ $labels.pool }}.

      - alert: HerdbookPausedLong
        expr: max by (namespace, pool) (max_over_time(herdbook_pool_condition{type="Paused"}[10m])) == 1
        for: 1d
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} has been paused for a day."

      - alert: HerdbookRepairsRepeat
        expr: |
          max by (namespace, pool) (
            sum without (reason) (increase(herdbook_decisions_total{action="remove",reason=~"Unhealthy|Stopped|Vanished|NeverJoined"}[1h]))
          ) > clamp_min(0.1 * max by (namespace, pool) (herdbook_pool_desired_machines), 3)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.namespace }}/{{ $labels.pool }} keeps losing machines."

      - alert: HerdbookCallsFailing
        expr: |
          sum by (namespace, provider, call) (rate(herdbook_calls_total{outcome=~"refused|unknown"}[15m]))
          / sum by (namespace, provider, call) (rate(herdbook_calls_total[15m])) > 0.5
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Most {{ $labels.call }} calls for {{ $labels.provider }} pools fail.

      # A gap is counted before the first scrape, so increase() would never see it.
      - alert: HerdbookJournalGap
        expr: max by (namespace) (herdbook_journal_gaps_total) > 0
        labels: {severity: warning}
        annotations:
          summary: herdbook started with records missing or damaged.

      - alert: HerdbookJournalSlow
        expr: |
          max by (namespace) (rate(herdbook_journal_sync_seconds_total[10m]) / rate(herdbook_journal_syncs_total[10m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Each commit to the journal takes over half a second, and every call waits for one.

      - alert: HerdbookJournalVolumeFilling
        expr: min by (namespace) (herdbook_journal_volume_available_bytes / herdbook_journal_volume_capacity_bytes) < 0.15
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The journal's volume is nearly full. herdbook stops when it is.
