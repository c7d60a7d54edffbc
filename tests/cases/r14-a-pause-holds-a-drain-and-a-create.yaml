pools:
  workers: {replicas: 2}
steps:
  - {at: 4m, blockDrain: 1}
  - {at: 5m, mark: 1}
  - {at: 6m, patch: {paused: true}}
  - {at: 7m, unblockDrain: 1}
  - {at: 8m, scale: 3}
  - {at: 10m, patch: {paused: false}}
until: 20m
expect:
  workers: {vms: {1: {deleteSent: [605, 607]}, 3: {created: 600}}}
