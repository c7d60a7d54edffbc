pools:
  workers: {replicas: 3, health: {remedy: None}}
steps:
  - {at: 5m, destroy: 1}
  - {at: 5m, evict: 2}
until: 10m
expect:
  workers: {ready: 2, removed: {1: Vanished}, vms: {4: {created: 301}, 2: {deleteSent: null}}}
