# No replacement can be created, so the marked machine keeps serving until its own Node turns NotReady.
pools:
  workers: {replicas: 3, replacement: {maxSurge: 1}}
steps:
  - {at: 5m, fault: createsFail, for: 20m}
  - {at: 5m, mark: 2}
  - {at: 15m, notReady: 2}
until: 40m
expect:
  workers:
    ready: 3
    vms: {2: {cordoned: 900}}
    at: [{time: 10m, ready: 3, waiting: Budget}]
