apiVersion: herdbook.io/v1alpha1
kind: HerdPool
metadata:
  name: workers
spec:
  replicas: 2
  deletionPolicy: Delete
  health:
    fenceAfter: 5s
    stoppedTimeout: 20s
  bootstrap:
    userDataSecret: {name: minimal-init}
    kubeadmToken: true
  provider:
    libvirt:
      uri: qemu:///system
      storagePool: nodes
      image: node.qcow2
      networks: [{name: nodes}]
      cpus: 1
      memory: 1Gi
