# A VM is started twice, and its Node never becomes Ready. Only the first start gives it five minutes.
pools:
  workers: {replicas: 3, health: {unhealthyTimeout: 3m}}
world: {joinTime: 10m}
steps:
  - {at: 20m, powerOff: 1}
  - {at: 22m, powerOn: 1}
  - {at: 24m, powerOff: 1}
  - {at: 25m, powerOn: 1}
until: 45m
expect:
  workers: {removed: {1: Unhealthy}, vms: {1: {cordoned: 1621}}}
