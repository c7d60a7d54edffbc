# A host with three running VMs is drained. They leave one at a time, and one request is withdrawn before its turn.
pools:
  workers: {replicas: 3}
steps:
  - {at: 5m, requestEviction: all}
  - {at: 6m, cancelEviction: 3}
until: 20m
expect:
  workers:
    ready: 3
    removed: {1: Evicted, 2: Evicted}
    readyFrom: {time: 2m, least: 2}
