# The power fails twice within the hour. Nothing is replaced under the brake, so RestartFirst powers the VMs on again once
# the hour has passed.
pools:
  workers: {replicas: 5, health: {remedy: RestartFirst}}
steps:
  - {at: 5m, powerOff: all}
  - {at: 30m, powerOff: all}
until: 80m
expect:
  workers: {ready: 5, removed: {}, vms: {1: {restarts: 2}}}
