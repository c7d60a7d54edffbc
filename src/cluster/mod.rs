//! The Kubernetes side: the CRDs, what is watched, the calls on Nodes, and the views that are written.
//!
//! The [`observer`] keeps a [`Mirror`] of the watched objects and tells the actors what changed. The actors' views go
//! to the same mirror, and [`views`] writes whatever differs between the two.

pub mod api;
mod calls;
mod cordon;
pub mod crds;
mod drain;
mod fencing;
pub mod keys;
pub mod kubeconfig;
pub mod lease;
mod mirror;
mod node_resources;
pub mod objects;
pub mod observer;
pub mod preflight;
mod rivals;
pub mod schema;
pub mod tunnel;
pub mod views;
mod volumes;
pub mod watch;

pub use mirror::Mirror;
