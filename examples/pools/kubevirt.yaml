# Three KubeVirt VMs that join this cluster. Set the image, and store their user data (docs/joining.md):
#   kubectl create secret generic join --from-file=userdata=join.yaml
apiVersion: herdbook.io/v1alpha1
kind: HerdPool
metadata:
  name: workers
spec:
  replicas: 3
  health:
    unhealthyTimeout: 5m
    stoppedTimeout: 30s
  bootstrap:
    userDataSecret: {name: join}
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
                  matchLabels: {herdbook.io/pool: workers}
            domain:
              cpu: {cores: 4}
              memory: {guest: 16Gi}
              devices:
                disks: [{name: root, disk: {bus: virtio}}]
            volumes:
              - {name: root, dataVolume: {name: root}}
