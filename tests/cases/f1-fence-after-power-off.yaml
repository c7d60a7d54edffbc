# A powered-off VM is fenced after fenceAfter, long before its removal. A suspended VM keeps its pods in memory, so it
# is fenced only once it is destroyed. A machine that is drained is never fenced.
pools:
  workers: {replicas: 6, health: {fenceAfter: 5s}}
steps:
  - {at: 5m, powerOff: 2}
  - {at: 20m, suspend: 3}
  - {at: 35m, mark: 4}
until: 45m
expect:
  workers:
    ready: 6
    removed: {2: Stopped, 3: Stopped, 4: Marked}
    vms:
      2: {fenced: 306, deleteSent: 601}
      3: {deleteSent: 1501, gone: 1511, fenced: 1512}
      4: {fenced: null}
