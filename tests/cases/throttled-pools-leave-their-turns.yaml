# Two pools have more deletes on hold than the provider's shared bound has room for. A third still restarts its VM.
pools:
  one: {replicas: 100}
  two: {replicas: 100}
  three: {replicas: 1, health: {remedy: RestartFirst, stoppedTimeout: 5s}}
steps:
  - {at: 10m, fault: providerThrottled, for: 5m}
  - {at: 10m, scale: 0, pool: one}
  - {at: 10m, scale: 0, pool: two}
  - {at: 11m10s, powerOff: 1, pool: three}
until: 11m18s
expect: {three: {vms: {1: {restarts: 1}}}}
