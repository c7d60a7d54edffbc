# The watch is 10 s late. When the fence falls due, the VM has been running again for 3 s, which only a fresh read shows.
pools:
  workers: {replicas: 3, health: {fenceAfter: 5s}}
world: {noticeTime: 10s}
steps:
  - {at: 5m, powerOff: 1}
  - {at: 5m12s, powerOn: 1}
until: 20m
expect:
  workers: {ready: 3, created: 3, vms: {1: {fenced: null}}}
