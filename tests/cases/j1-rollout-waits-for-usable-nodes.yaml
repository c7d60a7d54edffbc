# The new template's Nodes are Ready, but keep the CNI agent's startup taint. No old machine goes until one is usable.
pools:
  workers: {replicas: 3}
steps:
  - {at: 5m, fault: newNodesUninitialized, for: 1m}
  - {at: 5m, template: v2}
  - {at: 15m, initialize: 4}
until: 30m
expect:
  workers:
    ready: 3
    removed: {1: Rollout, 2: Rollout, 3: Rollout}
    vms: {1: {cordoned: 900}}
