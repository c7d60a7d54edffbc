# "run" is the controller. "record" only journals pools that another controller runs, with read-only rights.
mode: run

image:
  # Where you pushed the image that the Dockerfile builds.
  repository: herdbook
  # By default the chart's appVersion. A digest wins over the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets.
  pullSecrets: []

crds:
  # Turn it off where another release, or something else, owns them.
  install: true

# The owner's name on every VM and Node. By default the UID of the namespace kube-system. Never change it later.
installation: ""
# The namespaces whose pools are managed. herdbook gets rights to Secrets and VMs only there. By default the release's
# namespace and `trustedNamespaces`; with `mode: record`, all.
namespaces: []
# Manage the pools of every namespace. With rights to every Secret, herdbook's account is then as good as an administrator.
allNamespaces: false
# Pools here may use herdbook's own rights and cloud identity. By default the release's namespace.
trustedNamespaces: []
# Releases that share a namespace need a Lease each.
lease: herdbook
# Drop history that is older than this many days, weeks or years, such as 365d. By default all is kept.
retention: ""

log:
  format: text
  level: info

# Kubernetes lets none of these change in a StatefulSet; docs/runbook.md says how to enlarge the volume.
journal:
  size: 10Gi
  # By default the cluster's default class.
  storageClass: ""
  # A volume to use in place of a new claim, such as {persistentVolumeClaim: {claimName: restored}}.
  volume: {}

# Commits the journal to PostgreSQL, so that a standby can take over: see docs/high-availability.md.
postgres:
  # The Secret and key that hold the URL.
  secretName: ""
  key: url
  # A Secret whose ca.crt is mounted, for sslrootcert=/etc/herdbook/postgres/ca.crt in the URL.
  caSecretName: ""
# More than one needs PostgreSQL. Each gets a Node of its own, unless `affinity` has a podAntiAffinity.
replicas: 1

rbac:
  # For Nodes of this cluster. Turn it off if every pool has a cluster.kubeconfigSecret.
  nodes: true
  # For VMs of this cluster's KubeVirt. This includes writing Secrets, for their user data.
  kubevirt: true
  # Other namespaces in which trusted pools put their VMs.
  vmNamespaces: []
  # For kubeadmToken in this cluster: Secrets in kube-system. Granted only if a trusted namespace is watched.
  # With these rights, herdbook's account is as good as an administrator.
  kubeadmToken: false
  # Set a condition on each pool in a namespace that no controller watches.
  reportUnmanagedPools: true
  # Refuse a `helm upgrade` that takes a namespace or one of these rights from a pool that needs it.
  checkUpgrade: true

# Limits the connections to the pod. The ports of `tls` and `autoscaler` authenticate their callers, and stay open.
networkPolicy:
  enabled: true
  # The `from` of the rule for health and metrics, which need no credentials. The kubelet's probes need no rule.
  metricsFrom:
    - podSelector: {}
    - namespaceSelector:
        matchLabels: {metrics: enabled}
    - namespaceSelector:
        matchExpressions:
          - key: kubernetes.io/metadata.name
            operator: In
            values: [monitoring, openshift-monitoring, openshift-user-workload-monitoring]
  # Further ingress rules, such as for a listener in extraArgs.
  extraIngress: []

azure:
  # For `identity: Workload`. The cluster needs Azure's workload identity webhook.
  workloadIdentity:
    clientId: ""
    tenantId: ""
  # For `identity: Managed`. By default the system-assigned identity.
  managedClientId: ""
  # For a sovereign cloud.
  armEndpoint: ""
  loginEndpoint: ""
  # A ConfigMap whose ca.crt is trusted for those endpoints.
  caConfigMap: ""
  pollInterval: ""

# Serves the journal on port 8443, to callers with a Kubernetes token.
tls:
  enabled: false
  # With tls.crt and tls.key.
  secretName: ""

# Serves Cluster Autoscaler on port 8086.
autoscaler:
  enabled: false
  # With tls.crt, tls.key, and the ca.crt that signs the autoscalers' certificates and no others.
  secretName: ""
  # Binds certificates to clusters: [management=local, guest-1=team-a/guest-kubeconfig].
  clients: []

# For `mode: record`. Give the flags for vCenter or Azure in extraArgs, and their credentials in extraEnv.
record:
  # A Secret whose key "value" is the kubeconfig of the Nodes' cluster. By default they are in this one.
  nodeKubeconfigSecret: ""
  poolLabels: []
  grace: ""

# A CronJob that writes the whole journal to a new file at each run.
export:
  enabled: false
  schedule: "17 3 * * *"
  # How many files to keep, or 0 for all. An older one is deleted only if the remaining ones hold all its records.
  keep: 14
  # Where the files go, such as {persistentVolumeClaim: {claimName: backups}}.
  volume: {}
  resources:
    requests: {cpu: 100m, memory: 128Mi}

monitoring:
  # These two need the Prometheus Operator's CRDs.
  serviceMonitor: false
  prometheusRule: false
  # A ConfigMap with the label grafana_dashboard, for Grafana's sidecar.
  dashboard: false
  # Added to all three, for their selectors.
  labels: {}

# Keeps herdbook off the Nodes that it could delete: those with the label herdbook.io/pool.
avoidPools: true
affinity: {}
nodeSelector: {}
tolerations: []
priorityClassName: ""

# Memory grows with the number of machines, so there is no limit that suits every fleet.
resources:
  requests: {cpu: 100m, memory: 256Mi}

# On OpenShift, set the three numbers to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}

podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
