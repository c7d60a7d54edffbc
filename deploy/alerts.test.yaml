# promtool test rules deploy/alerts.test.yaml
rule_files: [helm/herdbook/files/alerts.yaml]
tests:
  - name: one replica that answers is enough
    interval: 1m
    input_series:
      - {series: 'up{job="herdbook",namespace="a",pod="0"}', values: 0x20}
      - {series: 'up{job="herdbook",namespace="b",pod="0"}', values: 0x20}
      - {series: 'up{job="herdbook",namespace="b",pod="1"}', values: 1x20}
    alert_rule_test:
      - {alertname: HerdbookDown, eval_time: 4m}
      - alertname: HerdbookDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: herdbook, namespace: a, severity: critical}
            exp_annotations: {summary: "herdbook does not answer, so no machine is repaired or scaled."}

  - name: no target at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x20}
    alert_rule_test:
      - {alertname: HerdbookDown, eval_time: 4m}
      - alertname: HerdbookDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: herdbook, severity: critical}
            exp_annotations: {summary: "herdbook does not answer, so no machine is repaired or scaled."}

  - name: a standby is no fault
    interval: 1m
    input_series:
      - {series: 'herdbook_leader{namespace="a",pod="0"}', values: 0x9}
      - {series: 'herdbook_leader{namespace="b",pod="0"}', values: 0x9}
      - {series: 'herdbook_leader{namespace="b",pod="1"}', values: 1x9}
    alert_rule_test:
      - {alertname: HerdbookNoLeader, eval_time: 1m}
      - alertname: HerdbookNoLeader
        eval_time: 3m
        exp_alerts:
          - exp_labels: {namespace: a, severity: critical}
            exp_annotations: {summary: "No replica of herdbook leads, so no machine is repaired or scaled."}

  - name: a short outage is not told
    interval: 1m
    input_series:
      - {series: 'herdbook_pool_waiting{namespace="a",pool="bad",reason="Blind"}', values: 1x20}
      - {series: 'herdbook_pool_waiting{namespace="a",pool="brief",reason="Blind"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: HerdbookPoolBlind, eval_time: 9m}
      - alertname: HerdbookPoolBlind
        eval_time: 11m
        exp_alerts:
          - exp_labels: {namespace: a, pool: bad, severity: critical}
            exp_annotations: {summary: "herdbook cannot see the cluster or provider of a/bad."}

  - name: other waits are no brake
    interval: 1m
    input_series:
      - {series: 'herdbook_pool_waiting{namespace="a",pool="bad",reason="Brake"}', values: 1x20}
      - {series: 'herdbook_pool_waiting{namespace="a",pool="fine",reason="Timeout"}', values: 1x20}
    alert_rule_test:
      - {alertname: HerdbookBrakeOn, eval_time: 1m}
      - alertname: HerdbookBrakeOn
        eval_time: 3m
        exp_alerts:
          - exp_labels: {namespace: a, pool: bad, severity: critical}
            exp_annotations: {summary: "So many machines are unhealthy that repairs of a/bad have stopped."}

  - name: an attempt does not start the clock again
    interval: 1m
    input_series:
      - {series: 'herdbook_pool_waiting{namespace="a",pool="bad",reason="Backoff"}', values: 1x7 stale 1x20}
      - {series: 'herdbook_pool_waiting{namespace="a",pool="fine",reason="Budget"}', values: 1x30}
    alert_rule_test:
      - {alertname: HerdbookPoolStalled, eval_time: 14m}
      - alertname: HerdbookPoolStalled
        eval_time: 16m
        exp_alerts:
          - exp_labels: {namespace: a, pool: bad, reason: Backoff, severity: warning}
            exp_annotations: {summary: "a/bad is held up by Backoff."}

  - name: a paused pool may be short
    interval: 1m
    input_series:
      - {series: 'herdbook_machines{namespace="a",pool="bad",phase="Ready"}', values: 2x40}
      - {series: 'herdbook_pool_desired_machines{namespace="a",pool="bad"}', values: 3x40}
      - {series: 'herdbook_pool_condition{namespace="a",pool="bad",type="Paused"}', values: 0x40}
      - {series: 'herdbook_machines{namespace="a",pool="fine",phase="Ready"}', values: 3x40}
      - {series: 'herdbook_pool_desired_machines{namespace="a",pool="fine"}', values: 3x40}
      - {series: 'herdbook_machines{namespace="a",pool="paused",phase="Ready"}', values: 2x40}
      - {series: 'herdbook_pool_desired_machines{namespace="a",pool="paused"}', values: 3x40}
      - {series: 'herdbook_pool_condition{namespace="a",pool="paused",type="Paused"}', values: 1x40}
    alert_rule_test:
      - {alertname: HerdbookPoolShort, eval_time: 29m}
      - alertname: HerdbookPoolShort
        eval_time: 31m
        exp_alerts:
          - exp_labels: {namespace: a, pool: bad, severity: warning}
            exp_annotations: {summary: "a/bad has had too few ready machines for 30 minutes."}

  - name: a rollout that moves is not stuck
    interval: 1m
    input_series:
      - {series: 'herdbook_machines{namespace="a",pool="bad",phase="Draining"}', values: 1x40}
      - {series: 'herdbook_decisions_total{namespace="a",pool="bad",action="remove",reason="Rollout"}', values: 1x40}
      - {series: 'herdbook_machines{namespace="a",pool="rolling",phase="Draining"}', values: 1x40}
      - {series: 'herdbook_decisions_total{namespace="a",pool="rolling",action="remove",reason="Rollout"}', values: 1+1x40}
      - {series: 'herdbook_machines{namespace="a",pool="fine",phase="Draining"}', values: 0x40}
    alert_rule_test:
      - {alertname: HerdbookDrainStuck, eval_time: 29m}
      - alertname: HerdbookDrainStuck
        eval_time: 31m
        exp_alerts:
          - exp_labels: {namespace: a, pool: bad, severity: warning}
            exp_annotations: {summary: "A drain in a/bad does not end."}

  - name: a contest is told at once
    interval: 1m
    input_series:
      - {series: 'herdbook_pool_condition{namespace="a",pool="bad",type="ReplicasContested"}', values: 0 0 1x5}
    alert_rule_test:
      - {alertname: HerdbookReplicasContested, eval_time: 1m}
      - alertname: HerdbookReplicasContested
        eval_time: 3m
        exp_alerts:
          - exp_labels: {namespace: a, pool: bad, severity: warning}
            exp_annotations: {summary: "Two writers undo each other's count of a/bad."}

  - name: a restart of herdbook does not hide a long pause
    interval: 1m
    input_series:
      - {series: 'herdbook_pool_condition{namespace="a",pool="bad",type="Paused"}', values: 1x700 stale _x3 1x800}
      - {series: 'herdbook_pool_condition{namespace="a",pool="fine",type="Paused"}', values: 0x1500}
    alert_rule_test:
      - {alertname: HerdbookPausedLong, eval_time: 23h}
      - alertname: HerdbookPausedLong
        eval_time: 1445m
        exp_alerts:
          - exp_labels: {namespace: a, pool: bad, severity: warning}
            exp_annotations: {summary: "a/bad has been paused for a day."}

  - name: losses count against the size of the pool
    interval: 1m
    input_series:
      - {series: 'herdbook_decisions_total{namespace="a",pool="bad",action="remove",reason="Stopped"}', values: 1x30 3x30}
      - {series: 'herdbook_decisions_total{namespace="a",pool="bad",action="remove",reason="Unhealthy"}', values: 1x30 3x30}
      - {series: 'herdbook_pool_desired_machines{namespace="a",pool="bad"}', values: 5x61}
      - {series: 'herdbook_decisions_total{namespace="a",pool="large",action="remove",reason="Stopped"}', values: 1x30 9x30}
      - {series: 'herdbook_pool_desired_machines{namespace="a",pool="large"}', values: 200x61}
      - {series: 'herdbook_decisions_total{namespace="a",pool="shrunk",action="remove",reason="ScaleDown"}', values: 1x30 9x30}
      - {series: 'herdbook_pool_desired_machines{namespace="a",pool="shrunk"}', values: 5x61}
    alert_rule_test:
      - {alertname: HerdbookRepairsRepeat, eval_time: 29m}
      - alertname: HerdbookRepairsRepeat
        eval_time: 60m
        exp_alerts:
          - exp_labels: {namespace: a, pool: bad, severity: warning}
            exp_annotations: {summary: "a/bad keeps losing machines."}

  - name: a few failures are not told
    interval: 1m
    input_series:
      - {series: 'herdbook_calls_total{namespace="a",provider="azure",call="Create",outcome="refused"}', values: 0+2x30}
      - {series: 'herdbook_calls_total{namespace="a",provider="azure",call="Create",outcome="ok"}', values: 0+1x30}
      - {series: 'herdbook_calls_total{namespace="a",provider="azure",call="Delete",outcome="unknown"}', values: 0+1x30}
      - {series: 'herdbook_calls_total{namespace="a",provider="azure",call="Delete",outcome="ok"}', values: 0+2x30}
    alert_rule_test:
      - {alertname: HerdbookCallsFailing, eval_time: 19m}
      - alertname: HerdbookCallsFailing
        eval_time: 25m
        exp_alerts:
          - exp_labels: {namespace: a, provider: azure, call: Create, severity: warning}
            exp_annotations: {summary: "Most Create calls for azure pools fail."}

  - name: a gap is there from the first scrape
    interval: 1m
    input_series:
      - {series: 'herdbook_journal_gaps_total{namespace="a"}', values: _ _ 1x5}
      - {series: 'herdbook_journal_gaps_total{namespace="b"}', values: 0x7}
    alert_rule_test:
      - {alertname: HerdbookJournalGap, eval_time: 1m}
      - alertname: HerdbookJournalGap
        eval_time: 3m
        exp_alerts:
          - exp_labels: {namespace: a, severity: warning}
            exp_annotations: {summary: "herdbook started with records missing or damaged."}

  - name: an idle journal is not slow
    interval: 1m
    input_series:
      - {series: 'herdbook_journal_sync_seconds_total{namespace="a"}', values: 0+6x30}
      - {series: 'herdbook_journal_syncs_total{namespace="a"}', values: 0+6x30}
      - {series: 'herdbook_journal_sync_seconds_total{namespace="fast"}', values: 0+6x30}
      - {series: 'herdbook_journal_syncs_total{namespace="fast"}', values: 0+600x30}
      - {series: 'herdbook_journal_sync_seconds_total{namespace="idle"}', values: 9x30}
      - {series: 'herdbook_journal_syncs_total{namespace="idle"}', values: 1x30}
    alert_rule_test:
      - {alertname: HerdbookJournalSlow, eval_time: 14m}
      - alertname: HerdbookJournalSlow
        eval_time: 20m
        exp_alerts:
          - exp_labels: {namespace: a, severity: warning}
            exp_annotations: {summary: "Each commit to the journal takes over half a second, and every call waits for one."}

  - name: only a volume with under 15% free fires
    interval: 1m
    input_series:
      - {series: 'herdbook_journal_volume_available_bytes{namespace="a"}', values: 20x4 10x30}
      - {series: 'herdbook_journal_volume_capacity_bytes{namespace="a"}', values: 100x35}
      - {series: 'herdbook_journal_volume_available_bytes{namespace="b"}', values: 16x35}
      - {series: 'herdbook_journal_volume_capacity_bytes{namespace="b"}', values: 100x35}
    alert_rule_test:
      - {alertname: HerdbookJournalVolumeFilling, eval_time: 19m}
      - alertname: HerdbookJournalVolumeFilling
        eval_time: 21m
        exp_alerts:
          - exp_labels: {namespace: a, severity: warning}
            exp_annotations: {summary: "The journal's volume is nearly full. herdbook stops when it is."}
