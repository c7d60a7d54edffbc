# Without fenceAfter, a Node is fenced when its removal is decided: before the delete of a powered-off VM, and at once
# for a VM that was destroyed. A VM on a disconnected host may still run, and is not fenced.
pools:
  workers: {replicas: 6}
steps:
  - {at: 5m, powerOff: 1}
  - {at: 15m, destroy: 2}
  - {at: 20m, disconnect: 3}
  - {at: 20m, powerOff: 3}
until: 40m
expect:
  workers:
    vms:
      1: {fenced: 601, deleteSent: 601}
      2: {fenced: 901}
      3: {fenced: null, deleteSent: null}
