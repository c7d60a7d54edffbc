# Every right that herdbook is given, by purpose. templates/rbac.yaml says where each applies.

# The user of a cluster.kubeconfigSecret needs these in its own cluster.
nodes:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, delete]}
  # Fencing force-deletes the pods of a VM that is powered off. Without delete, it only taints the Node.
  - {apiGroups: [""], resources: [pods], verbs: [list, delete]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [""], resources: [persistentvolumeclaims, persistentvolumes], verbs: [get]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}

# The UID of kube-system names the cluster, and Leases show whether another controller runs the same pools.
identity:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list]}
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}

pools:
  - {apiGroups: [herdbook.io], resources: [herdpools], verbs: [get, list, watch, patch]}
  - {apiGroups: [herdbook.io], resources: [herdpools/status], verbs: [patch]}
  - {apiGroups: [herdbook.io], resources: [herdmachines], verbs: [list, watch, create, patch, delete]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Credentials, kubeconfigs and user data.
  - {apiGroups: [""], resources: [secrets], verbs: [get]}

# The condition on a pool in a namespace that is not watched.
unmanaged-pools:
  - {apiGroups: [herdbook.io], resources: [herdpools], verbs: [list, watch]}
  - {apiGroups: [herdbook.io], resources: [herdpools/status], verbs: [patch]}

# RBAC cannot limit a create by name.
lease:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: ["{{ .Values.lease }}"], verbs: [get, patch]}

kubevirt:
  - {apiGroups: [kubevirt.io], resources: [virtualmachines], verbs: [get, list, watch, create, patch, delete]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachines/status], verbs: [patch]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachineinstances], verbs: [get, list, watch, delete]}
  - {apiGroups: [subresources.kubevirt.io], resources: [virtualmachineinstances/reset], verbs: [update]}
  # herdbook deletes no disk itself. OpenShift demands delete on an object to change its owner references.
  - {apiGroups: [cdi.kubevirt.io], resources: [datavolumes], verbs: [get, patch, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, list, patch, delete]}
  - {apiGroups: [""], resources: [secrets], verbs: [get, create, patch, delete]}

# Bootstrap tokens, in kube-system.
tokens:
  - {apiGroups: [""], resources: [secrets], verbs: [list, create, delete]}

# These two are all that `record` needs.
record-cluster:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [karpenter.sh], resources: [nodepools, nodeclaims], verbs: [get, list, watch]}

record:
  - {apiGroups: [""], resources: [events], verbs: [get, list, watch]}
  - apiGroups: [cluster.x-k8s.io]
    resources: [machinedeployments, machinesets, machinepools, machinehealthchecks, machines]
    verbs: [get, list, watch]
  - {apiGroups: [hypershift.openshift.io], resources: [nodepools], verbs: [get, list, watch]}
  - {apiGroups: [machine.sapcloud.io], resources: [machinedeployments, machinesets, machines], verbs: [get, list, watch]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get, list, watch]}

# Checking the callers of the TLS listener.
callers:
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}

# Reading the whole journal through --in-cluster. herdbook itself is not given these.
reader:
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [pods/portforward], resourceNames: {{ include "herdbook.pods" . }}, verbs: [get, create]}
