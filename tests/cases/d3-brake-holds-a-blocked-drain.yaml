# Every Node turns NotReady while a budget blocks a drain. The drain is cut off only when brakeTimeout ends.
pools:
  workers: {replicas: 4}
steps:
  - {at: 4m, blockDrain: 1}
  - {at: 5m, scale: 3}
  - {at: 10m, notReady: all}
until: 41m
expect:
  workers: {vms: {1: {deleteSent: 2400}}}
