# The Node is uncordoned 2 s before it is Ready again, after 14 minutes of maintenance.
pools:
  workers: {replicas: 3}
steps:
  - {at: 5m, startMaintenance: 1}
  - {at: 6m, notReady: 1}
  - {at: 20m, uncordon: 1}
  - {at: 20m2s, heal: 1}
until: 40m
expect:
  workers: {ready: 3, removed: {}}
