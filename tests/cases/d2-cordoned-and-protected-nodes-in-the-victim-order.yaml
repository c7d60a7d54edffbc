# A scale-down takes the cordoned Node first, and passes over the oldest machine, which runs a protected pod.
pools:
  workers: {replicas: 4}
steps:
  - {at: 4m, protectPod: 1}
  - {at: 4m, cordon: 4}
  - {at: 5m, scale: 2}
until: 10m
expect:
  workers: {removed: {2: ScaleDown, 4: ScaleDown}}
