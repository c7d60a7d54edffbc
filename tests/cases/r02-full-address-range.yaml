# Two addresses for three machines. The third gets one when it is freed, which is when a VM is gone.
pools:
  workers: {replicas: 3}
world: {addresses: 2}
steps:
  - {at: 5m, evict: 1}
until: 10m
expect:
  workers: {peak: 2, created: 3, vms: {3: {created: 312}}, at: [{time: 4m, waiting: Addresses}]}
