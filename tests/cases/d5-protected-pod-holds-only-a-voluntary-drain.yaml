# A marked machine waits for its protected pod. One that the provider asks to leave does not.
pools:
  marked: {replicas: 2}
  evicted: {replicas: 2}
steps:
  - {at: 4m, protectPod: 1, pool: marked}
  - {at: 4m, protectPod: 1, pool: evicted}
  - {at: 5m, mark: 1, pool: marked}
  - {at: 5m, requestEviction: 1, pool: evicted}
  - {at: 20m, unprotectPod: 1, pool: marked}
until: 30m
expect:
  marked: {vms: {1: {deleteSent: [1200, 1225]}}, at: [{time: 15m, waiting: Drain}]}
  evicted: {vms: {1: {deleteSent: [305, 310]}}}
