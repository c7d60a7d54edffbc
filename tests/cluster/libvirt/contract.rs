//! The provider contract, over TLS.

use tokio::task::JoinSet;

use super::*;
use crate::contract::Subject;
use crate::support::{Authority, Scratch, issue_client_credentials, read_seed_file};

crate::contract!(TlsHost);

struct TlsHost {
    lab: Lab,
    uri: String,
    _relay: JoinSet<()>,
    libvirtd: Libvirtd,
}

impl Subject for TlsHost {
    async fn start(lab: &Lab) -> TlsHost {
        let libvirtd = Libvirtd::start().await;
        lab.secret("libvirt", libvirtd.credentials.clone()).await;
        let (uri, _relay) = libvirtd.forward_tls_port("127.0.0.1").await;
        TlsHost { lab: lab.clone(), uri, _relay, libvirtd }
    }

    fn provider(&self) -> Value {
        self.libvirtd.build_provider(json!({"uri": self.uri, "credentialsSecret": {"name": "libvirt"}}))
    }

    async fn vms(&self) -> usize {
        self.libvirtd.list_domains().await.len()
    }

    async fn parts(&self) -> usize {
        self.libvirtd.list_created_volumes().len()
    }

    async fn user_data(&self, _: &OwnedVm) -> String {
        read_seed_file(&self.libvirtd.list_created_volumes()[1], "norock", "user-data").await
    }

    async fn power_off(&self, owned: &OwnedVm) {
        self.libvirtd.run_virsh(&format!("destroy {}", owned.vm.id)).await;
    }

    async fn destroy(&self, owned: &OwnedVm) {
        self.libvirtd.run_virsh(&format!("destroy {0}; undefine {0}", owned.vm.id)).await;
    }

    async fn disturb(&self, owned: &OwnedVm) {
        self.libvirtd.migrate_domain(&owned.vm.id, &self.libvirtd.start_peer().await, "").await;
    }

    async fn unowned_vm(&self, name: &str) -> String {
        let uuid = self.libvirtd.define_foreign_domain(name, "").await;
        self.libvirtd.run_virsh(&format!("start {name}")).await;
        format!("libvirt://{uuid}")
    }

    async fn attach_foreign_disk(&self, owned: &OwnedVm) {
        let path = self.libvirtd.pool_directory.join("foreign.img");
        let attach = format!("attach-disk {} {} vdc --persistent", owned.vm.id, path.display());
        self.libvirtd.run_virsh(&format!("vol-create-as nodes foreign.img 1M; {attach}")).await;
    }

    async fn foreign_disk_survives(&self) -> bool {
        self.libvirtd.pool_directory.join("foreign.img").exists()
    }

    /// Without its network, a domain fails at the last call of a create: the start.
    async fn refuse_creates(&self, refuse: bool) {
        self.libvirtd.run_virsh(if refuse { "net-destroy nodes" } else { "net-start nodes" }).await;
    }

    async fn spoil_credentials(&self, spoil: bool) {
        let mut credentials = self.libvirtd.credentials.clone();
        if spoil {
            credentials = issue_client_credentials(&Authority::new(&Scratch::default()));
            credentials["ca.crt"] = self.libvirtd.credentials["ca.crt"].clone();
        }
        self.lab.secret("libvirt", credentials).await;
    }
}
