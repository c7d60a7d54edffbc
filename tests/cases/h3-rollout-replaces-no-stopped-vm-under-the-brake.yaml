# The template changes while the site is off. The stopped VMs stay.
pools:
  workers: {replicas: 5}
steps:
  - {at: 5m, powerOff: all}
  - {at: 10m, template: v2}
until: 2h
expect:
  workers: {removed: {}, at: [{time: 90m, waiting: Brake}]}
