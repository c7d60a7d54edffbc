//! A real libvirtd in its own network, mount and PID namespaces, with guests that need no operating system.

use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{Authority, Process, Scratch, stdout_of, wait_until};

const NAMESPACE_INIT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/local/init");
/// Shared by all daemons, so that only the first one probes QEMU's capabilities.
const CAPABILITY_CACHE: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/libvirt-cache");
const QEMU_CONFIG: &str = r#"
security_driver = "none"
user = "root"
group = "root"
remember_owner = 0
cgroup_controllers = []
namespaces = []
stdio_handler = "file"
"#;
const NETWORK_XML: &str = "<network><name>nodes</name><forward mode='bridge'/><bridge name='nodes0'/></network>";
/// Copies between its standard streams and the daemon's TLS port, until either side closes.
const TLS_RELAY: &str = "exec 3<>/dev/tcp/127.0.0.1/16514; cat <&3 & cat <&0 >&3 & wait -n; kill $(jobs -p)";
/// `cli; hlt; jmp` back to the `hlt`.
const HALT: [u8; 4] = [0xfa, 0xf4, 0xeb, 0xfd];
/// Base images, each with the machine code that its boot sector runs before it halts.
const IMAGES: [(&str, &[u8]); 3] = [
    ("halt.img", &[]),
    // `mov dx, 0x604; mov ax, 0x2000; out dx, ax`: an ACPI power-off.
    ("poweroff.img", &[0xba, 0x04, 0x06, 0xb8, 0x00, 0x20, 0xef]),
    // `mov dx, 0x505; mov al, 1; out dx, al`: reports a panic to the pvpanic device.
    ("panic.img", &[0xba, 0x05, 0x05, 0xb0, 0x01, 0xee]),
];

/// It has the storage pool `nodes` with [`IMAGES`], and the network `nodes`. Dropping it kills its guests.
pub struct Libvirtd {
    daemon: Option<Process>,
    _namespaces: Process,
    init_pid: String,
    pub pool_directory: PathBuf,
    /// The content of a `credentialsSecret` that the daemon accepts.
    pub credentials: Value,
    state: Scratch,
}

impl Libvirtd {
    pub async fn start() -> Libvirtd {
        Libvirtd::start_with_pool_directory(None).await
    }

    /// Starts another host with the same storage, so that guests can migrate between the two.
    pub async fn start_peer(&self) -> Libvirtd {
        Libvirtd::start_with_pool_directory(Some(self.pool_directory.clone())).await
    }

    async fn start_with_pool_directory(shared_directory: Option<PathBuf>) -> Libvirtd {
        let is_root = fs::metadata("/proc/self").unwrap().uid() == 0;
        assert!(is_root, "the libvirt tests require root; leave them out with `tests/run -- --skip libvirt::`");
        let state = Scratch::default();
        for directory in
            ["dev", "run", "log/qemu", "pool", "libvirt/etc/libvirt", "libvirt/var/cache", CAPABILITY_CACHE]
        {
            fs::create_dir_all(state.path().join(directory)).unwrap();
        }
        symlink(CAPABILITY_CACHE, state.path().join("libvirt/var/cache/libvirt")).unwrap();
        for (name, code) in IMAGES {
            state.write(&format!("pool/{name}"), build_boot_image(code));
        }
        let credentials = write_config(&state);

        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child", NAMESPACE_INIT]);
        let namespaces = Process::spawn(unshare.arg(state.path()), state.path().join("log/init.log"));
        wait_until("the namespaces are set up", async || state.path().join("run/ready").exists()).await;
        let init_pid = read_child_pid(&namespaces);
        let pool_directory = shared_directory.unwrap_or_else(|| state.path().join("pool"));
        let mut libvirtd =
            Libvirtd { daemon: None, _namespaces: namespaces, init_pid, pool_directory, credentials, state };

        libvirtd.start_daemon().await;
        libvirtd.run_command(&["ip", "link", "add", "nodes0", "type", "bridge"]).await;
        // Once a guest's tap device has an IPv6 address, a new daemon resolves 127.0.0.1 only if IPv4 is configured too.
        libvirtd.run_command(&["ip", "address", "add", "198.51.100.1/24", "dev", "nodes0"]).await;
        let (network, pool) = (libvirtd.write_file("network.xml", NETWORK_XML), libvirtd.pool_directory.display());
        let define_network = format!("net-define {network}; net-autostart nodes; net-start nodes");
        let define_pool = format!("pool-define-as nodes dir --target {pool}; pool-autostart nodes; pool-start nodes");
        libvirtd.run_virsh(&format!("{define_network}; {define_pool}")).await;
        libvirtd
    }

    pub async fn start_daemon(&mut self) {
        let mut command = self.create_command(&["libvirtd", "--listen"]);
        self.daemon = Some(Process::spawn(&mut command, self.state.path().join("log/libvirtd.log")));
        wait_until("libvirtd answers", async || self.try_virsh("uri").await).await;
    }

    /// Kills the daemon. Its guests keep running.
    pub async fn kill_daemon(&mut self) {
        self.kill_process("/run/libvirtd.pid").await;
        let mut daemon = self.daemon.take().unwrap();
        wait_until("libvirtd has exited", async || daemon.ended()).await;
    }

    /// Sends SIGKILL to the process in `pid_file`. The path and the PID are those inside the namespaces.
    pub async fn kill_process(&self, pid_file: &str) {
        self.run_command(&["sh", "-c", r#"kill -KILL "$(cat "$0")""#, pid_file]).await;
    }

    pub fn get_socket_uri(&self) -> String {
        format!("qemu+unix:///system?socket={}/run/libvirt/libvirt-sock", self.state.path().display())
    }

    /// Makes the daemon's TLS port reachable at `address`, while the returned tasks exist. Returns its URI too.
    pub async fn forward_tls_port(&self, address: &str) -> (String, JoinSet<()>) {
        let listener = TcpListener::bind((address, 0)).await.unwrap();
        let uri = format!("qemu+tls://{}/system", listener.local_addr().unwrap());
        let mut relay = tokio::process::Command::from(self.create_command(&["bash", "-c", TLS_RELAY]));
        let mut tasks = JoinSet::new();
        tasks.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let stream = stream.into_std().unwrap();
                stream.set_nonblocking(false).unwrap();
                stream.set_nodelay(true).unwrap();
                let socket = OwnedFd::from(stream);
                relay.stdin(socket.try_clone().unwrap()).stdout(socket).stderr(Stdio::null()).spawn().unwrap();
                // Closes this process's copies of the socket.
                relay.stdin(Stdio::null()).stdout(Stdio::null());
            }
        });
        (uri, tasks)
    }

    pub fn count_tls_connections(&self) -> usize {
        // Each line has an index, the local and remote addresses, and the state. 0x4082 is 16514, and 01 is established.
        let is_accepted = |line: &&str| matches!(line.split_whitespace().collect::<Vec<_>>()[..], [_, local, _, "01", ..] if local.ends_with(":4082"));
        fs::read_to_string(format!("/proc/{}/net/tcp", self.init_pid)).unwrap().lines().filter(is_accepted).count()
    }

    /// Returns a pool's `spec.provider` for this host's Unix socket, merged with `patch`.
    pub fn build_provider(&self, patch: Value) -> Value {
        let mut section = json!({
            "uri": self.get_socket_uri(), "storagePool": "nodes", "image": "halt.img",
            "networks": [{"name": "nodes"}], "cpus": 1, "memory": "16Mi",
        });
        json_patch::merge(&mut section, &patch);
        json!({"libvirt": section})
    }

    /// Runs virsh commands that are separated by semicolons, and returns their output. The last one must succeed.
    pub async fn run_virsh(&self, commands: &str) -> String {
        self.try_virsh(commands).await.unwrap_or_else(|error| panic!("virsh {commands:?} failed: {error}"))
    }

    async fn try_virsh(&self, commands: &str) -> Result<String, String> {
        let mut virsh = tokio::process::Command::new("virsh");
        let output = virsh.args(["--quiet", "--connect", &self.get_socket_uri(), commands]).output().await.unwrap();
        let to_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(to_text(&output.stdout)) } else { Err(to_text(&output.stderr)) }
    }

    /// Migrates a domain, live unless `options` has `--offline`. `options` are those of `virsh migrate`.
    pub async fn migrate_domain(&self, name: &str, destination: &Libvirtd, options: &str) {
        let (uri, socket) = (destination.get_socket_uri(), destination.state.path().join("migration.sock"));
        let transport = format!("--desturi {uri} --migrateuri unix://{}", socket.display());
        let mode = if options.contains("--offline") { "" } else { "--live" };
        self.run_virsh(&format!("migrate {name} {mode} --unsafe {options} {transport}")).await;
    }

    /// Defines a domain that has no owner, with `devices` as the content of `<devices>`. Returns its UUID.
    pub async fn define_foreign_domain(&self, name: &str, devices: &str) -> String {
        let xml = format!(
            "<domain type='qemu'><name>{name}</name><memory unit='MiB'>16</memory>
             <os><type arch='x86_64'>hvm</type></os><devices>{devices}</devices></domain>"
        );
        self.run_virsh(&format!("define {}; domuuid {name}", self.write_file("domain.xml", &xml))).await
    }

    pub async fn list_domains(&self) -> Vec<String> {
        self.run_virsh("list --all --name").await.lines().map(str::to_owned).collect()
    }

    /// Returns the files in the storage pool that herdbook created, sorted: each overlay precedes its seed.
    pub fn list_created_volumes(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(&self.pool_directory).unwrap().map(Result::unwrap);
        let created = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with("herdbook-"));
        let mut paths: Vec<_> = created.map(|entry| entry.path()).collect();
        paths.sort();
        paths
    }

    /// Returns the path of the new file.
    pub fn write_file(&self, name: &str, content: &str) -> String {
        self.state.write(name, content).display().to_string()
    }

    async fn run_command(&self, arguments: &[&str]) {
        stdout_of(&mut self.create_command(arguments).into()).await;
    }

    fn create_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--target", &self.init_pid, "--net", "--mount", "--pid"]).args(arguments);
        command
    }
}

/// Reads a file of a seed image with xorriso. `tree` is `norock` for the Joliet names, or `ecma119` for the primary ones.
pub async fn read_seed_file(image: &Path, tree: &str, name: &str) -> String {
    let output = Scratch::default();
    let mut xorriso = tokio::process::Command::new("xorriso");
    xorriso.args(["-osirrox", "on", "-read_fs", tree, "-ecma119_map", "lowercase", "-assert_volid", "cidata", "FATAL"]);
    xorriso.arg("-indev").arg(image).args(["-extract", &format!("/{name}")]).arg(output.path().join(name));
    stdout_of(&mut xorriso).await;
    fs::read_to_string(output.path().join(name)).unwrap()
}

/// Returns the content of a `credentialsSecret` with a client certificate of `authority`.
pub fn issue_client_credentials(authority: &Authority) -> Value {
    let [certificate, key] =
        <[String; 2]>::from(authority.issue("client")).map(|path| fs::read_to_string(path).unwrap());
    json!({"ca.crt": authority.pem(), "tls.crt": certificate, "tls.key": key})
}

/// Writes the daemon's configuration, and returns credentials that it accepts.
fn write_config(state: &Scratch) -> Value {
    let authority = Authority::new(state);
    let (certificate, key) = authority.issue("server");
    let settings = [
        ("auth_unix_rw", "none"),
        ("listen_addr", "127.0.0.1"),
        ("ca_file", &authority.certificate),
        ("cert_file", &certificate),
        ("key_file", &key),
        // libvirt refuses a migration between two hosts with the same UUID.
        ("host_uuid", &uuid::Uuid::new_v4().to_string()),
    ];
    let lines = settings.map(|(name, value)| format!("{name} = \"{value}\"\n"));
    state.write("libvirt/etc/libvirt/libvirtd.conf", lines.concat());
    state.write("libvirt/etc/libvirt/qemu.conf", QEMU_CONFIG);
    issue_client_credentials(&authority)
}

fn build_boot_image(code: &[u8]) -> Vec<u8> {
    let mut image = [code, &HALT].concat();
    image.resize(1 << 20, 0);
    image[510..512].copy_from_slice(&[0x55, 0xaa]);
    image
}

fn read_child_pid(parent: &Process) -> String {
    let pid = parent.pid();
    fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap().trim().to_owned()
}
