# The VM is started before its Node turns Unknown, and needs 3 minutes to boot. The 30 s timeout does not cut that short.
pools:
  workers: {replicas: 3, health: {unhealthyTimeout: 30s}}
world: {joinTime: 3m}
steps:
  - {at: 10m, powerOff: 1}
  - {at: 10m10s, powerOn: 1}
until: 30m
expect:
  workers: {ready: 3, removed: {}}
