# herdbook has recorded no event for 15 minutes when it goes down for 10. That is no outage of 20 minutes.
pools:
  workers: {replicas: 3, health: {unhealthyTimeout: 30m}}
steps:
  - {at: 5m, notReady: 1}
  - {at: 20m, fault: controllerDown, for: 10m}
until: 70m
expect:
  workers: {removed: {1: Unhealthy}, vms: {1: {cordoned: 2100}}}
