# The Node fails in mid-drain, recovers and fails again: only an unbroken unhealthyTimeout ends a blocked drain.
pools:
  workers: {replicas: 2}
steps:
  - {at: 4m, blockDrain: 1}
  - {at: 5m, scale: 1}
  - {at: 7m, notReady: 1}
  - {at: 7m25s, heal: 1}
  - {at: 8m, notReady: 1}
until: 15m
expect:
  workers: {vms: {1: {deleteSent: 780}}, at: [{time: 7m50s, waiting: Drain}]}
