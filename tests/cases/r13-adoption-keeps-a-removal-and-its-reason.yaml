# With a lost journal, the drain of the victim goes on, although another machine is now a better choice.
pools:
  workers: {replicas: 3}
steps:
  - {at: 4m, blockDrain: 1}
  - {at: 5m, scale: 2}
  - {at: 6m, cordon: 3}
  - {at: 7m, fault: journalLost, for: 10s}
  - {at: 10m, unblockDrain: 1}
until: 20m
expect:
  workers: {ready: 2, peak: 3, removed: {1: ScaleDown}, vms: {1: {cordoned: 301, deleteSent: [605, 670]}}}
