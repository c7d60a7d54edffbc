# A slow provider takes a large scale-up in rounds, and the last creates leave after the join timeout has passed since
# their grant. Their clocks have not started.
pools:
  workers: {replicas: 0, health: {joinTimeout: 3m}}
world: {callTime: 1m}
steps:
  - {at: 5m, scale: 400}
until: 40m
expect: {workers: {ready: 400, created: 400}}
