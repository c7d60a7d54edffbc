# A Node in announced maintenance has an hour. One that is merely cordoned has unhealthyTimeout.
pools:
  workers: {replicas: 6}
steps:
  - {at: 5m, startMaintenance: 1}
  - {at: 5m, cordon: 2}
  - {at: 6m, notReady: [1, 2]}
until: 80m
expect:
  workers: {vms: {1: {cordoned: 3960}, 2: {cordoned: 660}}}
