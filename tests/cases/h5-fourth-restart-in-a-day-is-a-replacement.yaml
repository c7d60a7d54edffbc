# Each restart cures the machine for two hours. After three of them it is replaced.
pools:
  workers: {replicas: 3, health: {remedy: RestartFirst}}
steps:
  - {at: 1h, notReady: 1}
  - {at: 3h, notReady: 1}
  - {at: 5h, notReady: 1}
  - {at: 7h, notReady: 1}
until: 8h
expect:
  workers: {removed: {1: Unhealthy}, vms: {1: {restarts: 3, cordoned: 25500}}}
