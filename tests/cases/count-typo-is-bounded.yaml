# A million replicas are asked for while the provider has room for 10 VMs. Few creates are sent, and the correction ends them.
pools:
  workers: {replicas: 3}
world: {quota: 10}
steps:
  - {at: 5m, scale: 1000000}
  - {at: 5m20s, scale: 3}
until: 15m
expect:
  workers: {ready: 3, live: 3, createCalls: [10, 600]}
