# fenceAfter does not apply to a kept machine, while the pool is paused, or under the brake.
pools:
  kept: {replicas: 3, health: {fenceAfter: 5s}}
  paused: {replicas: 3, health: {fenceAfter: 5s}}
  braked: {replicas: 3, health: {fenceAfter: 5s}}
steps:
  - {at: 4m, keep: 1, pool: kept}
  - {at: 4m, patch: {paused: true}, pool: paused}
  - {at: 5m, powerOff: 1, pool: kept}
  - {at: 5m, powerOff: 1, pool: paused}
  - {at: 5m, powerOff: [1, 2], pool: braked}
  - {at: 8m, patch: {paused: false}, pool: paused}
until: 20m
expect:
  kept: {vms: {1: {fenced: null}}}
  paused: {vms: {1: {fenced: 480}}}
  braked: {vms: {1: {fenced: null}, 2: {fenced: null}}}
