# Three KubeVirt VMs that join a kubeadm cluster. docs/joining.md explains it.
#
# Set the image, the API server's address and the hash of its CA. Then store that cluster's kubeconfig, and apply:
#   kubectl --namespace herdbook create secret generic guest --from-file=value=guest.kubeconfig
#   kubectl --namespace herdbook apply -f examples/kubevirt-kubeadm.yaml
apiVersion: v1
kind: Secret
metadata:
  name: workers-join
stringData:
  userdata: |
    #cloud-config
    hostname: @HERDBOOK_NAME@
    write_files:
      - path: /run/kubeadm/join.yaml
        permissions: "0600"
        content: |
          apiVersion: kubeadm.k8s.io/v1beta4
          kind: JoinConfiguration
          discovery:
            bootstrapToken:
              apiServerEndpoint: api.guest.example.com:6443
              token: "@HERDBOOK_TOKEN@"
              # `kubeadm token create --print-join-command` prints this hash.
              caCertHashes: ["sha256:0000000000000000000000000000000000000000000000000000000000000000"]
          nodeRegistration:
            name: "@HERDBOOK_NAME@"
            kubeletExtraArgs:
              - {name: provider-id, value: "@HERDBOOK_PROVIDER_ID@"}
              - {name: node-labels, value: "@HERDBOOK_LABELS@"}
              - {name: register-with-taints, value: "@HERDBOOK_TAINTS@"}
    runcmd:
      - [kubeadm, join, --config, /run/kubeadm/join.yaml]
---
apiVersion: herdbook.io/v1alpha1
kind: HerdPool
metadata:
  name: workers
spec:
  replicas: 3
  cluster:
    kubeconfigSecret: {name: guest}
  bootstrap:
    userDataSecret: {name: workers-join}
    kubeadmToken: true
  node:
    labels:
      example.com/tier: general
      node-role.kubernetes.io/worker: ""
  provider:
    kubevirt:
      virtualMachine:
        dataVolumeTemplates:
          - metadata: {name: root}
            spec:
              source:
                # An image with cloud-init, a container runtime, the kubelet and kubeadm.
                registry: {url: "docker://registry.example.com/node:v1.34"}
              storage:
                resources:
                  requests: {storage: 40Gi}
        template:
          spec:
            # When the host is drained, herdbook drains the Node and replaces the machine.
            evictionStrategy: External
            # The loss of one host then takes as few of the pool's VMs as possible.
            topologySpreadConstraints:
              - maxSkew: 1
                topologyKey: kubernetes.io/hostname
                whenUnsatisfiable: ScheduleAnyway
                labelSelector:
                  matchLabels: {herdbook.io/pool: workers}
            domain:
              cpu: {cores: 4}
              memory: {guest: 8Gi}
              devices:
                disks:
                  - {name: root, disk: {bus: virtio}}
                interfaces:
                  - {name: default, bridge: {}}
            networks:
              - {name: default, pod: {}}
            volumes:
              - {name: root, dataVolume: {name: root}}
