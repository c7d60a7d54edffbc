# Three victims: the delete of the third is under way when the count rises by one, so the second stays.
pools:
  workers: {replicas: 4}
world: {deleteTime: 5m}
steps:
  - {at: 4m, blockDrain: [1, 2]}
  - {at: 5m, scale: 1}
  - {at: 6m, scale: 2}
  - {at: 15m, unblockDrain: all}
until: 30m
expect:
  workers: {created: 4, removed: {1: ScaleDown, 3: ScaleDown}}
