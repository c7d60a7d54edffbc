# Blocked drains are cancelled by a keep, a withdrawn mark, a withdrawn eviction request and a rollback. A replacement
# that is no longer needed goes as Surplus.
pools:
  kept: {replicas: 2}
  unmarked: {replicas: 2, replacement: {maxSurge: 1}}
  evicted: {replicas: 2}
  reverted: {replicas: 2}
steps:
  - {at: 4m, blockDrain: 1, pool: kept}
  - {at: 4m, blockDrain: 1, pool: unmarked}
  - {at: 4m, blockDrain: 1, pool: evicted}
  - {at: 4m, blockDrain: 1, pool: reverted}
  - {at: 5m, scale: 1, pool: kept}
  - {at: 5m, mark: 1, pool: unmarked}
  - {at: 5m, requestEviction: 1, pool: evicted}
  - {at: 5m, template: v2, pool: reverted}
  - {at: 10m, keep: 1, pool: kept}
  - {at: 10m, unmark: 1, pool: unmarked}
  - {at: 10m, cancelEviction: 1, pool: evicted}
  - {at: 10m, template: v1, pool: reverted}
until: 4h
expect:
  kept: {live: 1, removed: {2: ScaleDown}}
  unmarked: {live: 2, removed: {3: Surplus}}
  evicted: {live: 2, removed: {}}
  reverted: {live: 2, removed: {3: Rollout}}
