# QEMU guests on two libvirt hosts, one for each zone. docs/libvirt.md says how to prepare the hosts and the two Secrets.
apiVersion: herdbook.io/v1alpha1
kind: HerdPool
metadata:
  name: workers
spec:
  replicas: 4
  zones: [a, b]
  bootstrap:
    userDataSecret: {name: join}
  health:
    fenceAfter: 5s
  provider:
    libvirt:
      credentialsSecret: {name: libvirt}
      storagePool: default
      image: node-v1.qcow2
      # The guests' network. libvirt listens only on the hosts' management addresses, which it must not reach.
      networks: [{bridge: br-guests}]
      cpus: 2
      memory: 4Gi
      diskSize: 20Gi
      zones:
        - {name: a, uri: "qemu+tls://kvm-a.management.example.com/system"}
        - {name: b, uri: "qemu+tls://kvm-b.management.example.com/system"}
