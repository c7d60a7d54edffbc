//! What tests on real servers are written with.
//!
//! ```ignore
//! use crate::support::*;
//!
//! #[tokio::test]
//! async fn a_stopped_vm_is_replaced() {
//!     let lab = Lab::new().await; // a namespace of its own on the shared API server
//!     let kubevirt = KubeVirt::start(&lab).await; // plays KubeVirt and the kubelets there
//!     let herdbook = Herdbook::start(&lab).await; // `herdbook run`
//!     lab.pool("workers", json!({"replicas": 2, "health": {"unhealthyTimeout": "1s"}})).await;
//!     let machines = kubevirt.joined(2).await;
//!
//!     kubevirt.power_off(&machines[0]).await;
//!     eventually("a third VM is made", async || kubevirt.created().len() == 3).await;
//!     assert!(herdbook.read(&["why", &machines[0]]).await.contains("Stopped"));
//! }
//! ```
//!
//! Tests run side by side. Nodes have no namespace, so name those that you make after `lab.namespace`. A test that
//! stops the API server, or needs a second one, takes its own: `Lab::on(ControlPlane::start().await)`.
//!
//! The API server has no controllers: nothing collects garbage, and Nodes keep the status that was last written.

mod account;
mod authority;
pub mod azure;
mod chart;
mod control_plane;
mod controller;
mod kubelets;
mod kubevirt;
mod lab;
mod libvirt;
mod postgres;
mod process;
mod relay;
mod vsphere;
mod waiting;

pub use account::Account;
pub use authority::Authority;
pub use chart::{CHART, chart_rules, helm_command, render};
pub use control_plane::{ControlPlane, Write};
pub use controller::{Herdbook, herdbook_command};
pub use kubelets::Kubelets;
pub use kubevirt::{Fidelity, KubeVirt, virtual_machine};
pub use lab::*;
pub use libvirt::{Libvirtd, issue_client_credentials, read_seed_file};
pub use postgres::Postgres;
pub use process::{Process, Scratch, free_port, stdout_of, tool};
pub use relay::Relay;
pub use vsphere::Vcenter;
pub use waiting::{eventually, eventually as wait_until, throughout, throughout as assert_holds_for};
