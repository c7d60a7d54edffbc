//! A cluster of `deploy/local-cluster`, and the commands that tests run in it.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use herdbook::yaml::Source;
use serde_json::{Value, json};

use crate::output_log::OutputLog;
use crate::waiting::{wait_for, wait_until};

pub const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
/// The host's address on the guests' network.
pub const BRIDGE_ADDRESS: &str = "198.51.100.1";
const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/local-cluster");

/// Returns why this machine cannot run the cluster, or `None` if it can.
pub fn get_unsupported_reason() -> Option<String> {
    let output = Command::new(SCRIPT).arg("check").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    // Any other failure is a fault of the script, which must not turn into an ignored test.
    let reason = message.find("the local cluster requires").map(|index| message[index..].trim().to_owned());
    assert!(output.status.success() || reason.is_some(), "`{SCRIPT} check` failed: {message}");
    reason
}

/// Parses the YAML documents of a file, given by its path in the repository.
pub fn read_manifests(path: &str) -> Vec<Value> {
    Source::open(&Path::new(REPOSITORY).join(path)).unwrap().documents().unwrap()
}

/// Returns the pool of `deploy/local/pool.yaml` with another name, and `spec_patch` merged into its spec.
pub fn build_pool(name: &str, spec_patch: Value) -> Value {
    let mut pool = read_manifests("deploy/local/pool.yaml").remove(0);
    json_patch::merge(&mut pool, &json!({"metadata": {"name": name}, "spec": spec_patch}));
    pool
}

#[track_caller]
pub fn get_string(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("expected a string, found {value}")).to_owned()
}

/// Returns the elements of an array, and none for any other value.
pub fn get_elements(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn get_name(object: &Value) -> String {
    get_string(&object["metadata"]["name"])
}

/// Returns the condition of that type in an object's status, or null.
pub fn get_condition<'a>(object: &'a Value, condition_type: &str) -> &'a Value {
    let conditions = get_elements(&object["status"]["conditions"]);
    conditions.iter().find(|condition| condition["type"] == condition_type).unwrap_or(&Value::Null)
}

/// Returns true if the object has the condition Ready and is not being deleted.
pub fn is_ready(object: &Value) -> bool {
    get_condition(object, "Ready")["status"] == "True" && object["metadata"]["deletionTimestamp"].is_null()
}

pub struct PodEvent {
    pub received_at: Instant,
    pub is_deletion: bool,
    pub pod: Value,
}

/// Dropping it removes the cluster, and first prints its state and logs if the thread is panicking.
pub struct LocalCluster {
    pub state_directory: PathBuf,
    pub page_port: u16,
    /// The pod UIDs that `manifests/stateful-set.yaml` sends.
    pub heartbeats: OutputLog,
    pod_watch: OutputLog,
    /// A shell that removes the cluster when its standard input closes, which also happens if this process is killed.
    teardown_shell: Child,
}

impl LocalCluster {
    pub fn start(up_arguments: &[&str]) -> LocalCluster {
        let state_directory = env::temp_dir().join(format!("herdbook-guests-{:08x}", getrandom::u32().unwrap()));
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"read -r _; exec "$0" down"#, SCRIPT]).env("HERDBOOK_LOCAL_STATE", &state_directory);
        // In its own process group, it does not receive Ctrl-C.
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        let cluster = LocalCluster {
            state_directory,
            page_port: TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port(),
            heartbeats: OutputLog::default(),
            pod_watch: OutputLog::default(),
            teardown_shell: shell.spawn().unwrap(),
        };
        eprintln!("\n  starting a cluster in {}", cluster.state_directory.display());
        cluster.run_script(up_arguments);
        // With etcd 3.4, a watch without a resourceVersion fails unless a pod was the last object to change.
        let watch_path = "/api/v1/namespaces/herdbook/pods?watch=true&resourceVersion=0&timeoutSeconds=86400";
        cluster.pod_watch.record_output(cluster.build_command(&["kubectl", "get", "--raw", watch_path]));
        cluster.heartbeats.record_output(cluster.build_command(&["socat", "-u", "TCP4-LISTEN:9000,fork", "STDOUT"]));
        cluster
    }

    fn build_script_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(SCRIPT);
        command.args(arguments).current_dir(REPOSITORY).stdin(Stdio::null());
        command.env("HERDBOOK_BINARY", env!("CARGO_BIN_EXE_herdbook"));
        command.env("HERDBOOK_LOCAL_STATE", &self.state_directory);
        command.env("HERDBOOK_LOCAL_PORT", self.page_port.to_string());
        command
    }

    /// Runs `deploy/local-cluster`, which must succeed.
    #[track_caller]
    pub fn run_script(&self, arguments: &[&str]) {
        let status = self.build_script_command(arguments).status().unwrap();
        assert!(status.success(), "`deploy/local-cluster {}` failed: {status}", arguments.join(" "));
    }

    /// Returns a command that runs in the cluster's namespaces.
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        self.build_script_command(&[&["exec"], arguments].concat())
    }

    fn try_run_command(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        let mut command = self.build_command(&[&["timeout", "900"], arguments].concat());
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        // If the command exits without reading, its status tells why.
        let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        match output.status.success() {
            true => Ok(stdout),
            false => Err(format!("`{}` failed with {}: {stdout}{stderr}", arguments.join(" "), output.status)),
        }
    }

    /// Runs a command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn run_command(&self, arguments: &[&str]) -> String {
        match self.try_run_command(arguments, "") {
            Ok(output) => output,
            Err(message) => panic!("{message}"),
        }
    }

    /// Runs an idempotent kubectl command. It is retried, because an overloaded API server can time out.
    fn run_kubectl_with_input(&self, arguments: &[&str], input: &str) -> String {
        let attempt = || self.try_run_command(&[&["kubectl"], arguments].concat(), input);
        let retry = |result: Result<String, String>, _| {
            result.or_else(|_| {
                thread::sleep(Duration::from_secs(3));
                attempt()
            })
        };
        (0..4).fold(attempt(), retry).unwrap_or_else(|message| panic!("{message}"))
    }

    pub fn run_kubectl(&self, arguments: &[&str]) -> String {
        self.run_kubectl_with_input(arguments, "")
    }

    pub fn apply_object(&self, object: &Value) {
        self.run_kubectl_with_input(&["apply", "--filename=-"], &object.to_string());
    }

    /// Merges `spec_patch` into the spec of `object`, which is given as `KIND/NAME`.
    pub fn patch_spec(&self, object: &str, spec_patch: Value) {
        self.run_kubectl(&["patch", object, "--type=merge", "--patch", &json!({"spec": spec_patch}).to_string()]);
    }

    pub fn get_object(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run_kubectl(&[&["get", "--output=json"], arguments].concat())).unwrap()
    }

    pub fn list_objects(&self, arguments: &[&str]) -> Vec<Value> {
        get_elements(&self.get_object(arguments)["items"]).to_vec()
    }

    /// Runs a reading command of herdbook, such as `["why", NAME]`, with JSON output.
    #[track_caller]
    pub fn query_herdbook(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.run_command(&[&["herdbook"], arguments, &["-o", "json"]].concat())).unwrap()
    }

    /// Returns the names of the domains that are defined or running.
    pub fn list_domains(&self) -> BTreeSet<String> {
        self.run_command(&["virsh", "list", "--all", "--name"]).split_whitespace().map(str::to_owned).collect()
    }

    /// Returns, for each start of a domain so far, the domains that were defined or running at that moment.
    pub fn list_domains_at_each_start(&self) -> Vec<BTreeSet<String>> {
        let log = fs::read_to_string(self.state_directory.join("log/domains.log")).unwrap();
        log.lines().map(|line| line.split_whitespace().map(str::to_owned).collect()).collect()
    }

    /// Returns the changes of pods since the cluster started, in order.
    pub fn list_pod_events(&self) -> Vec<PodEvent> {
        let parse_event = |(received_at, line): (Instant, String)| {
            let mut event: Value = serde_json::from_str(&line).unwrap();
            assert_ne!(event["type"], "ERROR", "the watch of pods failed: {event}");
            PodEvent { received_at, is_deletion: event["type"] == "DELETED", pod: event["object"].take() }
        };
        self.pod_watch.get_lines().into_iter().map(parse_event).collect()
    }

    /// Waits until the pool is Ready with exactly `count` Nodes, all Ready, and returns their names.
    pub fn wait_for_pool(&self, name: &str, count: usize) -> BTreeSet<String> {
        wait_for(&format!("the pool {name} is Ready with {count} Nodes"), || {
            let pool = self.get_object(&["herdpool", name]);
            let is_current = pool["status"]["observedGeneration"] == pool["metadata"]["generation"];
            let selector = format!("--selector=herdbook.io/pool={name}");
            let nodes = (is_current && is_ready(&pool)).then(|| self.list_objects(&["nodes", &selector]))?;
            (nodes.len() == count && nodes.iter().all(is_ready)).then(|| nodes.iter().map(get_name).collect())
        })
    }

    /// Waits until `count` pods with the label `app` are Ready outside `excluded_node`, and returns them.
    pub fn wait_for_pods(&self, app: &str, count: usize, excluded_node: Option<&str>) -> Vec<Value> {
        wait_for(&format!("{count} pods of {app} are Ready"), || {
            let mut pods = self.list_objects(&["pods", &format!("--selector=app={app}")]);
            pods.retain(|pod| is_ready(pod) && pod["spec"]["nodeName"].as_str() != excluded_node);
            (pods.len() == count).then_some(pods)
        })
    }

    pub fn delete_pool(&self, name: &str) {
        self.run_kubectl(&["delete", "herdpool", name, "--wait=false", "--ignore-not-found"]);
        wait_until(&format!("the pool {name} is deleted"), || {
            self.run_kubectl(&["get", "herdpool", name, "--ignore-not-found"]).is_empty()
        });
    }

    /// Creates a pod that runs `script` as root in the guest's own namespaces.
    pub fn start_node_script(&self, pod_name: &str, node: &str, script: &str) {
        let container = json!({
            "name": "script",
            "image": "localhost/busybox:1",
            "imagePullPolicy": "Never",
            "securityContext": {"privileged": true},
            "command": ["nsenter", "-t", "1", "-m", "/usr/bin/env", "PATH=/usr/sbin:/usr/bin", "sh", "-ec", script],
        });
        let spec = json!({
            "nodeName": node,
            "hostPID": true,
            "hostNetwork": true,
            "restartPolicy": "Never",
            "automountServiceAccountToken": false,
            "containers": [container],
        });
        self.apply_object(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": pod_name}, "spec": spec}));
    }

    fn print_diagnostics(&self) {
        let commands: [&[&str]; 6] = [
            &["kubectl", "get", "herdpools,herdmachines,nodes,pods,pdb", "--output=wide"],
            &["sh", "-c", "kubectl events | tail -n 40"],
            &["kubectl", "logs", "--selector=app.kubernetes.io/name=herdbook", "--tail=40"],
            &["virsh", "list", "--all"],
            &["herdbook", "status"],
            &["herdbook", "timeline", "--tail=120"],
        ];
        for command in commands {
            let output = self.try_run_command(&[&["timeout", "60"], command].concat(), "");
            eprintln!("---- {}\n{}", command.join(" "), output.unwrap_or_else(|message| message));
        }
        let mut tail = Command::new("sh");
        tail.args(["-c", "tail -n 30 *.log qemu/*.log | cut -c -300 >&2"]);
        // The directory is missing if the cluster was never created.
        let _ = tail.current_dir(self.state_directory.join("log")).status();
    }
}

impl Drop for LocalCluster {
    fn drop(&mut self) {
        if thread::panicking() {
            self.print_diagnostics();
        }
        // `wait` closes the shell's standard input first.
        let _ = self.teardown_shell.wait();
    }
}
