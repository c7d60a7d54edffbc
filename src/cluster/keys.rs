//! The names of herdbook's resources, labels and annotations. Users' files depend on them.

pub const GROUP: &str = "herdbook.io";
pub const VERSION: &str = "v1alpha1";
/// Stands before the keys of a machine's papers.
pub const PREFIX: &str = "herdbook.io/";
pub const FINALIZER: &str = "herdbook.io/machines";
/// The label of a pool's Nodes and HerdMachines.
pub const POOL: &str = "herdbook.io/pool";

// On a HerdPool.
pub const PAUSED: &str = "herdbook.io/paused";
pub const CLUSTER_GONE: &str = "herdbook.io/cluster-gone";
pub const REMOVE_MACHINES: &str = "herdbook.io/remove-machines";

// On a HerdMachine or Node.
pub const REMOVE: &str = "herdbook.io/remove";
pub const KEEP: &str = "herdbook.io/keep";
pub const ABANDON: &str = "herdbook.io/abandon";
pub const CLUSTER_API_MARK: &str = "cluster.x-k8s.io/delete-machine";
pub const GARDENER_PRIORITY: &str = "machinepriority.machine.sapcloud.io";

// On a Node: what herdbook set from `spec.node`, and so may remove.
pub const MANAGED_LABELS: &str = "herdbook.io/managed-labels";
pub const MANAGED_TAINTS: &str = "herdbook.io/managed-taints";
pub const MANAGED_ANNOTATIONS: &str = "herdbook.io/managed-annotations";
/// On a Node that herdbook has cordoned: which of `cordon` and `label` it set, and so may undo.
pub const CORDONED: &str = "herdbook.io/cordoned";
/// The key of the PreferNoSchedule taint of an old or marked Node.
pub const PENDING_REMOVAL: &str = "herdbook.io/pending-removal";
pub const SCALE_DOWN_DISABLED: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// On a fenced Node: [`OWN_TAINT`] if herdbook set the out-of-service taint, and so may remove it.
pub const FENCED: &str = "herdbook.io/fenced";
pub const OWN_TAINT: &str = "taint-set-by-herdbook";

// On the Lease: the label by which controllers find each other, the namespaces watched, and the last durable record.
pub const CONTROLLER: &str = "herdbook.io/controller";
pub const NAMESPACES: &str = "herdbook.io/namespaces";
pub const JOURNAL_HEAD: &str = "herdbook.io/journal-head";

pub const NODES_PATH: &str = "/api/v1/nodes";

/// The path of the HerdPools of one namespace, or of all.
pub fn pools_path(namespace: Option<&str>) -> String {
    path(namespace, "herdpools")
}

/// The path of the HerdMachines of one namespace, or of all.
pub fn machines_path(namespace: Option<&str>) -> String {
    path(namespace, "herdmachines")
}

fn path(namespace: Option<&str>, plural: &str) -> String {
    match namespace {
        Some(namespace) => format!("/apis/{GROUP}/{VERSION}/namespaces/{namespace}/{plural}"),
        None => format!("/apis/{GROUP}/{VERSION}/{plural}"),
    }
}
