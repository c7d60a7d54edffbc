# A fenced VM that runs again loses the taint, whoever started it, and also if the journal was lost meanwhile. The
# checker fails a run that ends with a fenced Node.
pools:
  workers: {replicas: 3, health: {fenceAfter: 5s, remedy: RestartFirst, stoppedTimeout: 2m}}
steps:
  - {at: 5m, powerOff: 1}
  - {at: 15m, powerOff: 2}
  - {at: 16m, fault: journalLost, for: 20s}
  - {at: 16m10s, powerOn: 2}
until: 4h
expect:
  workers: {ready: 3, created: 3, vms: {1: {fenced: 306, restarts: 1}, 2: {fenced: 906, restarts: 0}}}
