---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: herdpools.herdbook.io
spec:
  group: herdbook.io
  names:
    categories:
    - herdbook
    kind: HerdPool
    plural: herdpools
    shortNames:
    - hp
    singular: herdpool
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.desiredReplicas
      name: Desired
      type: integer
    - jsonPath: .status.replicas
      name: Current
      type: integer
    - jsonPath: .status.readyReplicas
      name: Ready
      type: integer
    - jsonPath: .status.updatedReplicas
      name: Up-to-date
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Status
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A pool of machines that herdbook keeps at its count, healthy and up to date.
        properties:
          metadata:
            type: object
          spec:
            description: What a pool should be.
            properties:
              adopt:
                description: Takes the VMs of existing Nodes into the pool, before any new one is made.
                properties:
                  nodeSelector:
                    additionalProperties:
                      type: string
                    description: The labels that a Node must all have.
                    maxProperties: 64
                    minProperties: 1
                    type: object
                required:
                - nodeSelector
                type: object
              autoscaling:
                description: Makes the pool a node group of Cluster Autoscaler.
                properties:
                  capacity:
                    additionalProperties:
                      minimum: 0
                      pattern: ^[0-9]+([.][0-9]+)?(m|[kMGTPE]|[KMGTPE]i)?$
                      x-kubernetes-int-or-string: true
                    description: The resources of one Node, such as cpu and memory. Needed to scale up from zero.
                    type: object
                  max:
                    description: The most machines that the autoscaler may ask for.
                    format: int64
                    maximum: 1000000
                    minimum: 0
                    type: integer
                  min:
                    default: 0
                    description: The fewest machines that the autoscaler may ask for.
                    format: int64
                    maximum: 1000000
                    minimum: 0
                    type: integer
                required:
                - max
                type: object
                x-kubernetes-validations:
                - message: min must not be above max
                  rule: self.min <= self.max
              bootstrap:
                description: What a new VM needs to join its cluster.
                properties:
                  kubeadmToken:
                    default: false
                    description: >-
                      Makes a short-lived kubeadm bootstrap token for each machine, and fills it into
                      the user data.
                    type: boolean
                  userDataSecret:
                    description: >-
                      The Secret that holds cloud-init or Ignition data, by default under the key
                      "userdata". Naming another Secret starts a rollout; editing this one does not.
                    properties:
                      key:
                        description: The key within that Secret.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The name of a Secret in the pool's namespace.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                type: object
              cluster:
                description: The cluster that the machines join. Unset means this one.
                properties:
                  kubeconfigSecret:
                    description: >-
                      The Secret that holds that cluster's kubeconfig, by default under the key
                      "value".
                    properties:
                      key:
                        description: The key within that Secret.
                        maxLength: 253
                        minLength: 1
                        type: string
                      name:
                        description: The name of a Secret in the pool's namespace.
                        maxLength: 253
                        minLength: 1
                        pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                        type: string
                    required:
                    - name
                    type: object
                required:
                - kubeconfigSecret
                type: object
              deletionPolicy:
                default: Retain
                description: "What deleting the pool does to its machines: Retain keeps the VMs and Nodes, Delete drains and deletes them."
                enum:
                - Retain
                - Delete
                type: string
              drain:
                default: {}
                description: How pods are moved off a machine that leaves.
                properties:
                  timeout:
                    description: "How long after the cordon the VM is deleted although pods remain. Unset means never: PodDisruptionBudgets are honoured for ever. It must be above 0s."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration like 30s, 5m or 1h30m
                      rule: self.matches('^(0|([0-9]{1,7}([.][0-9]{1,3})?(h|m|s|ms))+)$')
                    - message: "drain.timeout: 0s is ambiguous; leave it out to wait without a limit, or write 1s to delete the VM at once"
                      optionalOldSelf: true
                      rule: self == oldSelf.orValue('') || self.matches('[1-9]')
                type: object
              health:
                default:
                  brakeTimeout: 30m
                  conditions: []
                  joinTimeout: 20m
                  maintenanceTimeout: 1h
                  maxUnhealthy: 40%
                  remedy: Replace
                  unhealthyTimeout: 5m
                description: When a machine is unhealthy, and what is done about it.
                properties:
                  brakeTimeout:
                    default: 30m
                    description: How long repairs stop for, before they resume one machine at a time.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration like 30s, 5m or 1h30m
                      rule: self.matches('^(0|([0-9]{1,7}([.][0-9]{1,3})?(h|m|s|ms))+)$')
                  conditions:
                    default: []
                    description: Further Node conditions that make a machine unhealthy.
                    items:
                      properties:
                        status:
                          description: "The status that is unhealthy: \"True\", \"False\" or \"Unknown\"."
                          enum:
                          - "True"
                          - "False"
                          - Unknown
                          type: string
                        type:
                          description: The type of the Node condition, such as KernelDeadlock.
                          maxLength: 316
                          minLength: 1
                          type: string
                      required:
                      - status
                      - type
                      type: object
                    maxItems: 64
                    type: array
                  fenceAfter:
                    description: "How long after its VM is powered off a Node is fenced: tainted out-of-service, with its pods force-deleted. Unset means that it is fenced only when the machine's removal is decided."
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration like 30s, 5m or 1h30m
                      rule: self.matches('^(0|([0-9]{1,7}([.][0-9]{1,3})?(h|m|s|ms))+)$')
                  joinTimeout:
                    default: 20m
                    description: >-
                      How long a new machine has to bring up a usable Node before it is given up. It
                      must be above 0s.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration like 30s, 5m or 1h30m
                      rule: self.matches('^(0|([0-9]{1,7}([.][0-9]{1,3})?(h|m|s|ms))+)$')
                    - message: "health.joinTimeout: 0s is ambiguous; write a long duration such as 8760h to wait without a limit, or 1s to give up at once"
                      optionalOldSelf: true
                      rule: self == oldSelf.orValue('') || self.matches('[1-9]')
                  maintenanceTimeout:
                    default: 1h
                    description: >-
                      The timeout of a cordoned Node on which kured, the Machine Config Operator or a
                      NodeMaintenance has announced maintenance, where it is longer than the other
                      timeouts.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration like 30s, 5m or 1h30m
                      rule: self.matches('^(0|([0-9]{1,7}([.][0-9]{1,3})?(h|m|s|ms))+)$')
                  maxUnhealthy:
                    default: 40%
                    description: "With more unhealthy machines than this, repairs stop: the fault is likely not theirs. A percentage is of replicas, rounded down, and at least 1. 100% turns the brake off."
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of machines like 2, or a percentage from 0% to 100%
                      rule: "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[0-9]{1,2})%$')"
                  remedy:
                    default: Replace
                    description: "What is done at the timeout: Replace, RestartFirst, or None to only report."
                    enum:
                    - Replace
                    - RestartFirst
                    - None
                    type: string
                  stoppedTimeout:
                    description: The same, for a machine whose VM is stopped. Unset means unhealthyTimeout.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration like 30s, 5m or 1h30m
                      rule: self.matches('^(0|([0-9]{1,7}([.][0-9]{1,3})?(h|m|s|ms))+)$')
                  unhealthyTimeout:
                    default: 5m
                    description: How long a machine may be unhealthy before the remedy applies.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration like 30s, 5m or 1h30m
                      rule: self.matches('^(0|([0-9]{1,7}([.][0-9]{1,3})?(h|m|s|ms))+)$')
                type: object
              node:
                default:
                  labels: {}
                  taints: []
                description: >-
                  Labels and taints that are kept on the pool's Nodes. Changing them replaces no
                  machine.
                properties:
                  labels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$
                      type: string
                    default: {}
                    description: Labels for each Node.
                    maxProperties: 256
                    type: object
                    x-kubernetes-validations:
                    - message: each key must be a label's name, like team or example.com/team
                      rule: >-
                        self.all(key,
                        key.matches('^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$'))
                  startupTaints:
                    description: >-
                      Taints that a Node registers with, and that an agent removes once the Node is
                      usable. A machine has not joined while its Node has one, and herdbook never adds
                      one to a Node.
                    items:
                      properties:
                        effect:
                          description: NoSchedule, PreferNoSchedule or NoExecute.
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          description: The taint's key.
                          maxLength: 317
                          minLength: 1
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                          type: string
                        value:
                          description: The taint's value.
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - key
                    - effect
                    x-kubernetes-list-type: map
                  taints:
                    default: []
                    description: Taints for each Node.
                    items:
                      properties:
                        effect:
                          description: NoSchedule, PreferNoSchedule or NoExecute.
                          enum:
                          - NoSchedule
                          - PreferNoSchedule
                          - NoExecute
                          type: string
                        key:
                          description: The taint's key.
                          maxLength: 317
                          minLength: 1
                          pattern: >-
                            ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$
                          type: string
                        value:
                          description: The taint's value.
                          maxLength: 63
                          pattern: ^([A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?)?$
                          type: string
                      required:
                      - effect
                      - key
                      type: object
                    maxItems: 64
                    type: array
                    x-kubernetes-list-map-keys:
                    - key
                    - effect
                    x-kubernetes-list-type: map
                type: object
              overprovision:
                default: 0
                description: >-
                  Spare machines to start with each scale-up, so that one dud does not delay it.
                  Those not needed are removed.
                format: int64
                maximum: 1000000
                minimum: 0
                type: integer
              paused:
                default: false
                description: >-
                  While true, events are recorded and nothing is done. The annotation
                  herdbook.io/paused does the same.
                type: boolean
              provider:
                description: "Where and how VMs are made: exactly one of kubevirt, vsphere, azure, libvirt."
                properties:
                  azure:
                    description: "VMs on Azure: standalone, or in a Uniform or Flexible scale set."
                    properties:
                      adoption:
                        description: >-
                          Which VMs spec.adopt may take. By default these are the standalone VMs and
                          Flexible set members in resourceGroup.
                        properties:
                          allowInstanceDiskDeletion:
                            description: >-
                              Must be true to adopt instances of a Uniform scale set. Azure deletes an
                              instance's OS disk and the data disks of the set's model with the instance, and cannot
                              keep them.
                            type: boolean
                          resourceGroups:
                            description: >-
                              Further resource groups whose VMs may be adopted, each as GROUP or
                              SUBSCRIPTION/GROUP.
                            items:
                              type: string
                            maxItems: 64
                            type: array
                          scaleSets:
                            description: >-
                              Uniform scale sets besides scaleSet whose instances may be adopted, in
                              resourceGroup or one of resourceGroups.
                            items:
                              type: string
                            maxItems: 64
                            type: array
                        type: object
                      credentialsSecret:
                        description: >-
                          The Secret that holds a service principal, under the keys tenantId, clientId
                          and clientSecret.
                        properties:
                          name:
                            description: The name of a Secret in the pool's namespace.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      identity:
                        description: "Uses herdbook's own identity instead of a Secret: Workload or Managed."
                        enum:
                        - Workload
                        - Managed
                        type: string
                      location:
                        description: The region, such as westeurope.
                        type: string
                      resourceGroup:
                        description: The resource group that holds the VMs. It must exist.
                        type: string
                      scaleSet:
                        description: >-
                          The scale set in which new VMs are made. It must exist. Whether it is Uniform
                          or Flexible is detected.
                        type: string
                      subscriptionId:
                        description: The subscription that holds the VMs.
                        type: string
                      virtualMachine:
                        description: >-
                          The Resource Manager body of a VM. It is needed unless the scale set is
                          Uniform, which has its own model.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      vmType:
                        description: "Limits the pool to one kind of VM: vm (or standard), vmss (Uniform) or vmssflex (Flexible). Unset detects the kind of each scale set and each machine."
                        enum:
                        - vm
                        - standard
                        - vmss
                        - vmssflex
                        type: string
                    required:
                    - location
                    - resourceGroup
                    - subscriptionId
                    type: object
                  kubevirt:
                    description: KubeVirt VirtualMachines, each named after its machine.
                    properties:
                      kubeconfigSecret:
                        description: >-
                          The Secret that holds the kubeconfig of KubeVirt's cluster, by default under
                          the key "value". Unset means this cluster.
                        properties:
                          key:
                            description: The key within that Secret.
                            maxLength: 253
                            minLength: 1
                            type: string
                          name:
                            description: The name of a Secret in the pool's namespace.
                            maxLength: 253
                            minLength: 1
                            pattern: ^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$
                            type: string
                        required:
                        - name
                        type: object
                      namespace:
                        description: The namespace of the VMs. Unset means the pool's.
                        maxLength: 63
                        minLength: 1
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                      virtualMachine:
                        description: The spec of a KubeVirt VirtualMachine. runStrategy is Always unless it is given.
                        properties:
                          template:
                            description: See the API reference of KubeVirt.
                            properties:
                              spec:
                                description: See the API reference of KubeVirt.
                                properties:
                                  domain:
                                    description: See the API reference of KubeVirt.
                                    properties:
                                      devices:
                                        description: See the API reference of KubeVirt.
                                        properties:
                                          interfaces:
                                            description: See the API reference of KubeVirt.
                                            items:
                                              description: See the API reference of KubeVirt.
                                              properties:
                                                macAddress:
                                                  description: Must be unset, as every VM of the pool would have the same value.
                                                  maxLength: 1024
                                                  type: string
                                              type: object
                                              x-kubernetes-preserve-unknown-fields: true
                                            type: array
                                            x-kubernetes-validations:
                                            - message: "macAddress would be the same in every VM: remove it, and KubeVirt assigns each VM its own"
                                              optionalOldSelf: true
                                              rule: "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31].all(i, i >= size(self) || self[i].?macAddress.orValue('') == '' || oldSelf.hasValue() && i < size(oldSelf.value()) && has(oldSelf.value()[i].macAddress) && oldSelf.value()[i].macAddress == self[i].macAddress)"
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                      firmware:
                                        description: See the API reference of KubeVirt.
                                        properties:
                                          serial:
                                            description: Must be unset, as every VM of the pool would have the same value.
                                            maxLength: 1024
                                            type: string
                                            x-kubernetes-validations:
                                            - message: "serial would be the same in every VM: remove it, and KubeVirt assigns each VM its own"
                                              optionalOldSelf: true
                                              rule: self == oldSelf.orValue('') || self == ''
                                          uuid:
                                            description: Must be unset, as every VM of the pool would have the same value.
                                            maxLength: 1024
                                            type: string
                                            x-kubernetes-validations:
                                            - message: "uuid would be the same in every VM: remove it, and KubeVirt assigns each VM its own"
                                              optionalOldSelf: true
                                              rule: self == oldSelf.orValue('') || self == ''
                                        type: object
                                        x-kubernetes-preserve-unknown-fields: true
                                    type: object
                                    x-kubernetes-preserve-unknown-fields: true
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                    required:
                    - virtualMachine
                    type: object
                  libvirt:
                    description: QEMU domains on libvirt hosts, each named after its machine.
                    properties:
                      cpus:
                        description: The number of virtual CPUs.
                        format: int64
                        maximum: 255
                        minimum: 1
                        type: integer
                      credentialsSecret:
                        description: The Secret with the keys "ca.crt", "tls.crt" and "tls.key". Required for TLS.
                        properties:
                          name:
                            description: The name of a Secret in the pool's namespace.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      diskSize:
                        description: The size of the root disk, such as 20Gi. Unset means the size of the image.
                        minimum: 0
                        pattern: ^[0-9]+([.][0-9]+)?(m|[kMGTPE]|[KMGTPE]i)?$
                        x-kubernetes-int-or-string: true
                      image:
                        description: "The base image: a qcow2 or raw volume in the storage pool. Each machine gets a copy-on-write overlay of it."
                        maxLength: 255
                        minLength: 1
                        type: string
                      memory:
                        description: The memory, such as 4Gi.
                        minimum: 0
                        pattern: ^[0-9]+([.][0-9]+)?(m|[kMGTPE]|[KMGTPE]i)?$
                        x-kubernetes-int-or-string: true
                      networks:
                        description: One network interface for each entry.
                        items:
                          properties:
                            bridge:
                              description: The name of a bridge on the host, in place of name.
                              maxLength: 15
                              minLength: 1
                              type: string
                            name:
                              description: The name of a libvirt network.
                              maxLength: 255
                              minLength: 1
                              type: string
                          type: object
                        maxItems: 10
                        type: array
                      storagePool:
                        description: >-
                          The storage pool that contains the image and receives each machine's volumes.
                          Its type must be dir, fs or netfs.
                        maxLength: 255
                        minLength: 1
                        type: string
                      uri:
                        description: "The host: qemu+tls://HOST/system, or in a trusted namespace qemu:///system or qemu+unix:///system?socket=PATH. It may be left to the zones."
                        maxLength: 2048
                        minLength: 1
                        type: string
                      zones:
                        description: The host of each of spec.zones. A zone that is not listed uses uri.
                        items:
                          properties:
                            name:
                              description: The zone, as spec.zones names it.
                              maxLength: 63
                              minLength: 1
                              type: string
                            uri:
                              description: The host of this zone.
                              maxLength: 2048
                              minLength: 1
                              type: string
                          required:
                          - name
                          - uri
                          type: object
                        maxItems: 64
                        type: array
                    required:
                    - cpus
                    - image
                    - memory
                    - networks
                    - storagePool
                    type: object
                  vsphere:
                    description: vSphere VMs, cloned from a template and named after their machines.
                    properties:
                      caBundle:
                        description: >-
                          The certificate authorities that sign vCenter's certificate, as PEM. Unset
                          means the system's.
                        type: string
                      cpus:
                        description: The number of virtual CPUs. Unset means the template's.
                        format: int64
                        maximum: 4096
                        minimum: 1
                        type: integer
                      credentialsSecret:
                        description: The Secret with the keys "username" and "password".
                        properties:
                          name:
                            description: The name of a Secret in the pool's namespace.
                            maxLength: 253
                            minLength: 1
                            type: string
                        required:
                        - name
                        type: object
                      datastore:
                        description: The name or inventory path of a datastore. Unset means the template's.
                        type: string
                      diskSize:
                        description: >-
                          The size to which the first disk grows, such as 80Gi. Unset means the
                          template's.
                        minimum: 0
                        pattern: ^[0-9]+([.][0-9]+)?(m|[kMGTPE]|[KMGTPE]i)?$
                        x-kubernetes-int-or-string: true
                      folder:
                        description: The inventory path of the folder for new VMs, such as /DC0/vm/workers.
                        maxLength: 2048
                        minLength: 1
                        type: string
                      keepUserData:
                        description: >-
                          Whether cloud-init leaves the user data in the VM's guestinfo, where any
                          vCenter user who can read the VM can read it. Unset means that it is erased at the
                          first boot, unless it has a bootcmd or a boothook.
                        type: boolean
                      memory:
                        description: The memory, such as 16Gi. Unset means the template's.
                        minimum: 0
                        pattern: ^[0-9]+([.][0-9]+)?(m|[kMGTPE]|[KMGTPE]i)?$
                        x-kubernetes-int-or-string: true
                      networks:
                        description: >-
                          One network card for each, in place of the template's. Unset keeps the
                          template's cards.
                        items:
                          properties:
                            addresses:
                              description: >-
                                Static IPv4 addresses that only this pool uses, such as
                                192.0.2.10-192.0.2.40/24 or 192.0.2.50/24. Unset means DHCP. Changing them replaces no machine.
                              items:
                                type: string
                              maxItems: 256
                              type: array
                            gateway:
                              description: The default gateway, with static addresses.
                              format: ipv4
                              type: string
                            name:
                              description: The name or inventory path of a network or port group.
                              maxLength: 2048
                              minLength: 1
                              type: string
                            nameservers:
                              description: The addresses of DNS servers.
                              items:
                                type: string
                              maxItems: 8
                              type: array
                          required:
                          - name
                          type: object
                        maxItems: 10
                        type: array
                      resourcePool:
                        description: >-
                          The inventory path of the resource pool, such as /DC0/host/Cluster/Resources.
                          It may be left to the zones.
                        type: string
                      server:
                        description: The vCenter, such as https://vcenter.example.com.
                        maxLength: 2048
                        minLength: 1
                        type: string
                      template:
                        description: The inventory path of the template or VM to clone, such as /DC0/vm/ubuntu.
                        maxLength: 2048
                        minLength: 1
                        type: string
                      thumbprint:
                        description: The SHA-256 or SHA-1 of vCenter's certificate, in place of caBundle.
                        type: string
                      zones:
                        description: What differs in each of spec.zones.
                        items:
                          properties:
                            datastore:
                              description: The datastore in this zone.
                              type: string
                            name:
                              description: The zone, as spec.zones names it.
                              maxLength: 63
                              minLength: 1
                              type: string
                            networks:
                              description: The networks in this zone.
                              items:
                                properties:
                                  addresses:
                                    description: >-
                                      Static IPv4 addresses that only this pool uses, such as
                                      192.0.2.10-192.0.2.40/24 or 192.0.2.50/24. Unset means DHCP. Changing them replaces no machine.
                                    items:
                                      type: string
                                    maxItems: 256
                                    type: array
                                  gateway:
                                    description: The default gateway, with static addresses.
                                    format: ipv4
                                    type: string
                                  name:
                                    description: The name or inventory path of a network or port group.
                                    maxLength: 2048
                                    minLength: 1
                                    type: string
                                  nameservers:
                                    description: The addresses of DNS servers.
                                    items:
                                      type: string
                                    maxItems: 8
                                    type: array
                                required:
                                - name
                                type: object
                              maxItems: 10
                              type: array
                            resourcePool:
                              description: The resource pool in this zone.
                              type: string
                          required:
                          - name
                          type: object
                        maxItems: 64
                        type: array
                    required:
                    - credentialsSecret
                    - folder
                    - server
                    - template
                    type: object
                type: object
                x-kubernetes-validations:
                - message: must have exactly one of kubevirt, vsphere, azure, libvirt
                  rule: "[has(self.kubevirt), has(self.vsphere), has(self.azure), has(self.libvirt)].exists_one(set, set)"
                - message: "a pool cannot move to another provider, which would not know its VMs: make a new pool"
                  rule: >-
                    has(self.kubevirt) == has(oldSelf.kubevirt) && has(self.vsphere) ==
                    has(oldSelf.vsphere) && has(self.azure) == has(oldSelf.azure) && has(self.libvirt) ==
                    has(oldSelf.libvirt)
              replacement:
                default:
                  maxSurge: 0
                description: How machines that leave are replaced.
                properties:
                  maxSurge:
                    default: 0
                    description: >-
                      How many replacements may start, above replicas, while the machines that they
                      replace are still leaving.
                    format: int64
                    maximum: 1000000
                    minimum: 0
                    type: integer
                type: object
              replicas:
                description: >-
                  How many machines the pool has. When it is absent the last value stands, so a
                  manifest can leave it to an autoscaler.
                format: int64
                maximum: 1000000
                minimum: 0
                type: integer
              rollout:
                default:
                  maxSurge: 1
                  maxUnavailable: 0
                  minReady: 0s
                  revision: ""
                description: How machines are replaced when the template changes.
                properties:
                  maxSurge:
                    default: 1
                    description: >-
                      How many machines may exist above replicas during a rollout. A percentage is of
                      replicas, rounded up.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of machines like 2, or a percentage from 0% to 100%
                      rule: "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[0-9]{1,2})%$')"
                  maxUnavailable:
                    default: 0
                    description: >-
                      How far ready machines may fall below replicas during a rollout. A percentage
                      is rounded down.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number of machines like 2, or a percentage from 0% to 100%
                      rule: "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[0-9]{1,2})%$')"
                  minReady:
                    default: 0s
                    description: How long a new machine must have been ready before an old one is removed for it.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration like 30s, 5m or 1h30m
                      rule: self.matches('^(0|([0-9]{1,7}([.][0-9]{1,3})?(h|m|s|ms))+)$')
                  revision:
                    default: ""
                    description: Change it to roll every machine, say after editing the user data.
                    maxLength: 253
                    type: string
                type: object
              victimOrder:
                default: Oldest
                description: "Which of otherwise equal machines a scale-down removes first: Oldest or Newest."
                enum:
                - Oldest
                - Newest
                type: string
              zones:
                default: []
                description: >-
                  The zones over which machines are spread evenly. Machines in a zone that is no
                  longer listed are rolled.
                items:
                  maxLength: 63
                  minLength: 1
                  type: string
                maxItems: 64
                type: array
                x-kubernetes-list-type: set
            required:
            - provider
            type: object
          status:
            default:
              observedGeneration: -1
            description: The state of the pool, as herdbook last saw it.
            properties:
              conditions:
                description: >-
                  Ready, Reconciling, Stalled, Paused and ReplicasContested; and warnings such as
                  JournalGap while they apply.
                items:
                  properties:
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    message:
                      description: The cause in a sentence.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this condition answers.
                      format: int64
                      type: integer
                    reason:
                      description: The cause in one word.
                      type: string
                    status:
                      description: "\"True\" or \"False\"."
                      type: string
                    type:
                      description: The name of the condition.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              createError:
                description: The provider's words, while it refuses to create VMs.
                type: string
              desiredReplicas:
                description: The count that stands, also while spec.replicas is absent.
                format: int64
                type: integer
              leavingReplicas:
                description: Machines whose removal is decided and not yet finished.
                format: int64
                type: integer
              nodeInfo:
                description: >-
                  The last Ready Node of an autoscaled pool. Cluster Autoscaler uses it to scale
                  up from zero.
                properties:
                  architecture:
                    description: The Node's label kubernetes.io/arch.
                    type: string
                  ephemeralStorage:
                    description: The Node's allocatable ephemeral storage.
                    type: string
                  operatingSystem:
                    description: The Node's label kubernetes.io/os.
                    type: string
                type: object
              observedGeneration:
                description: The generation of the spec that this status answers.
                format: int64
                type: integer
              readyReplicas:
                description: Machines that have joined, are healthy and are not leaving.
                format: int64
                type: integer
              replicas:
                description: >-
                  Machines from the grant of their create until their VM is gone. Those that are
                  leaving count too.
                format: int64
                type: integer
              selector:
                description: Selects the pool's Nodes and HerdMachines.
                type: string
              unhealthyReplicas:
                description: Machines that have joined and are unhealthy now.
                format: int64
                type: integer
              updatedReplicas:
                description: Machines of the present template that are not leaving.
                format: int64
                type: integer
              waiting:
                description: Why the pool is not yet as its spec asks.
                items:
                  properties:
                    message:
                      description: What the pool waits for, and what would end the wait.
                      type: string
                    reason:
                      description: The waiting reason, such as Drain or Brake.
                      type: string
                  required:
                  - message
                  - reason
                  type: object
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: >-
            a pool's name has at most 57 characters and no dot, as its machines' host names
            are made of it
          rule: size(self.metadata.name) <= 57 && !self.metadata.name.contains('.')
    served: true
    storage: true
    subresources:
      scale:
        labelSelectorPath: .status.selector
        specReplicasPath: .spec.replicas
        statusReplicasPath: .status.replicas
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: herdmachines.herdbook.io
spec:
  group: herdbook.io
  names:
    categories:
    - herdbook
    kind: HerdMachine
    plural: herdmachines
    shortNames:
    - hm
    singular: herdmachine
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .metadata.labels.herdbook\.io/pool
      name: Pool
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.node
      name: Node
      type: string
    - jsonPath: .status.zone
      name: Zone
      type: string
    - jsonPath: .status.createReason
      name: Created-for
      type: string
    - jsonPath: .status.removalReason
      name: Leaving-for
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.providerID
      name: Provider-ID
      priority: 1
      type: string
    - jsonPath: .status.power
      name: Power
      priority: 1
      type: string
    - jsonPath: .status.message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: "A view of one live machine of a HerdPool. Deleting it removes no machine: annotate it with herdbook.io/remove for that."
        properties:
          status:
            description: >-
              What herdbook last saw of the machine. It follows within seconds, and editing
              it changes nothing.
            properties:
              conditions:
                description: The condition Ready, for kubectl wait.
                items:
                  properties:
                    status:
                      description: "\"True\" in the phase Ready, else \"False\"."
                      type: string
                    type:
                      description: Always Ready.
                      type: string
                  required:
                  - status
                  - type
                  type: object
                type: array
              createReason:
                description: "Why it was created: ScaleUp, Replacement, Rollout, Overprovision or Adopted."
                type: string
              kept:
                description: Whether herdbook.io/keep protects it.
                type: boolean
              message:
                description: What is wrong with it, or what its removal waits for.
                type: string
              node:
                description: The name of its Node, once it has joined.
                type: string
              phase:
                description: Creating, Joining, Ready, Unhealthy, Draining or Deleting.
                type: string
              power:
                description: "The state of its VM, from when it has joined until it leaves: Starting, Running, Stopped, Unknown or Failed."
                type: string
              providerID:
                description: The provider ID of its VM.
                type: string
              removalReason:
                description: Why it is leaving, once that is decided.
                type: string
              zone:
                description: Its zone, in a pool that has zones.
                type: string
            type: object
        type: object
    served: true
    storage: true
