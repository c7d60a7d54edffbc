# Two replacements fail soon after they join, and the next ones wait 1 and 2 minutes. Machine 4 is then ready for over
# 30 minutes, so the next early failure starts at 1 minute again.
pools:
  workers: {replicas: 1, health: {unhealthyTimeout: 1m}}
steps:
  - {at: 5m, notReady: 1}
  - {at: 10m, notReady: 2}
  - {at: 15m, notReady: 3}
  - {at: 60m, notReady: 4}
  - {at: 65m, notReady: 5}
until: 80m
expect:
  workers:
    vms: {2: {created: [360, 380]}, 3: {created: 720}, 4: {created: 1080}, 5: {created: [3660, 3680]}, 6: {created: 4020}}
