# A pool for batch work in another cluster. It has no replicas, so that an autoscaler or kubectl scale owns the count.
# Set the image, and store that cluster's kubeconfig and the user data (docs/joining.md):
#   kubectl create secret generic guest-kubeconfig --from-file=value=guest.kubeconfig
#   kubectl create secret generic guest-join --from-file=userdata=join.yaml
apiVersion: herdbook.io/v1alpha1
kind: HerdPool
metadata:
  name: batch
spec:
  autoscaling: {min: 1, max: 20, capacity: {cpu: "8", memory: 32Gi}}
  cluster:
    kubeconfigSecret: {name: guest-kubeconfig}
  bootstrap:
    userDataSecret: {name: guest-join}
    kubeadmToken: true
  node:
    labels: {example.com/tier: batch}
    taints: [{key: example.com/batch, effect: NoSchedule}]
  health:
    remedy: RestartFirst
    conditions: [{type: KernelDeadlock, status: "True"}]
  rollout: {maxSurge: 25%, minReady: 2m}
  drain: {timeout: 1h}
  provider:
    kubevirt:
      virtualMachine:
        dataVolumeTemplates:
          - metadata: {name: root}
            spec:
              source: {registry: {url: "docker://registry.example.com/ubuntu-kube:1.34"}}
              storage: {resources: {requests: {storage: 40Gi}}}
        template:
          spec:
            topologySpreadConstraints:
              - maxSkew: 1
                topologyKey: kubernetes.io/hostname
                whenUnsatisfiable: ScheduleAnyway
                labelSelector:
                  matchLabels: {herdbook.io/pool: batch}
            domain:
              cpu: {cores: 8}
              memory: {guest: 32Gi}
              devices:
                disks: [{name: root, disk: {bus: virtio}}]
            volumes:
              - {name: root, dataVolume: {name: root}}
