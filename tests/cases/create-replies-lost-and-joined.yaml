# No reply to a create arrives for longer than the join timeout, and after a restart the provider's list lacks the VM.
# A Ready Node of the machine's name is reason to look the VM up.
pools:
  workers: {replicas: 0, health: {joinTimeout: 3m}}
world: {noticeTime: 12s, createTime: 0s}
steps:
  - {at: 50s, fault: providerListsNothing, for: 15m}
  - {at: 50s, fault: createRepliesLost, for: 10m}
  - {at: 60s, scale: 1}
  - {at: 65s, fault: controllerDown, for: 1s}
until: 20m
invariants: true
expect: {workers: {ready: 1, created: 1}}
