# A drain waits for a protected pod until the provider asks the VM to leave its host.
pools:
  workers: {replicas: 3}
steps:
  - {at: 4m, protectPod: 1}
  - {at: 5m, mark: 1}
  - {at: 10m, requestEviction: 1}
until: 20m
expect:
  workers: {ready: 3, vms: {1: {deleteSent: [605, 610]}}}
