# The Node is drained, and its delete fails for a while. Someone uncordons it, and a pod lands there. The checker fails
# the run if the VM is deleted under that pod.
pools:
  workers: {replicas: 2}
steps:
  - {at: 5m, fault: deletesFail, for: 10m}
  - {at: 5m, scale: 1}
  - {at: 8m, blockDrain: 1}
  - {at: 8m, uncordon: 1}
  - {at: 20m, unblockDrain: 1}
until: 30m
expect:
  workers: {live: 1, vms: {1: {deleteSent: [1200, 1225]}}}
