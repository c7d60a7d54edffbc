# A create had no answer when herdbook stopped, and the join timeout ran out before it came back. The VM has joined.
# Until the create is answered its Node cannot be found, which is no reason to remove it.
pools:
  batch: {health: {joinTimeout: 3m}}
world: {callTime: 2s}
steps:
  - {at: 3m700ms, foreignNodes: 2, pool: batch}
  - {at: 4m24s700ms, scale: 6, pool: batch}
  - {at: 5m44s700ms, fault: providerListsNothing, for: 10m50s}
  - {at: 6m26s800ms, fault: controllerDown, after: 15, for: 34s}
  - {at: 6m49s700ms, foreignNodes: 0, pool: batch}
  - {at: 7m26s800ms, fault: controllerDown, for: 4m22s}
until: 20m
seed: 7787
invariants: true
expect: {batch: {live: 6, created: 6}}
