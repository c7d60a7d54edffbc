# The power returns for 20 s and fails again. When it is back for good, the VMs still get their time to boot.
pools:
  workers: {replicas: 5}
steps:
  - {at: 5m, powerOff: all}
  - {at: 20m, powerOn: all}
  - {at: 20m20s, powerOff: all}
  - {at: 8h, powerOn: all}
until: 9h
expect:
  workers: {ready: 5, removed: {}}
