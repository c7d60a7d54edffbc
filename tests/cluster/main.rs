//! Tests on real servers. `tests/run` installs them; `tests/support` says how to write one.

#[path = "../support/mod.rs"]
pub mod support;

mod access;
mod autoscaler;
mod azure;
mod chart;
pub mod contract;
mod controller;
mod harness;
mod kubevirt;
mod libvirt;
mod operating;
mod postgres;
mod record;
mod vsphere;
