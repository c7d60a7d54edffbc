# After herdbook was down for 25 minutes, the brake and a joining machine each get their whole timeout again.
pools:
  braked: {replicas: 2, health: {brakeTimeout: 10m}}
  joining: {replicas: 3, health: {joinTimeout: 10m}}
steps:
  - {at: 5m, notReady: all, pool: braked}
  - {at: 5m, fault: newNodesNeverJoin, for: 10s}
  - {at: 5m, scale: 4, pool: joining}
  - {at: 6m, fault: controllerDown, for: 25m}
until: 50m
expect:
  braked: {vms: {1: {cordoned: 2460}}}
  joining: {vms: {4: {deleteSent: 2460}}}
