# The provider is down for 21 minutes. The unhealthy machine then gets its whole timeout again.
pools:
  workers: {replicas: 3}
steps:
  - {at: 5m, notReady: 1}
  - {at: 5m, fault: providerDown, for: 21m}
until: 40m
expect:
  workers: {removed: {1: Unhealthy}, vms: {1: {cordoned: 1860}}}
