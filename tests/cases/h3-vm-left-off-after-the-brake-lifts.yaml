# A site is powered on again, but for one VM. That one has brakeTimeout from when the brake lifts.
pools:
  workers: {replicas: 5}
steps:
  - {at: 10m, powerOff: all}
  - {at: 2h, powerOn: [1, 2, 3, 4]}
until: 3h
expect:
  workers:
    removed: {5: Stopped}
    vms: {5: {deleteSent: 9040}}
    at: [{time: 90m, live: 5, waiting: Brake, condition: Stalled}]
