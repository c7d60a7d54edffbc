//! The outside of herdbook: its command line, Kubernetes, the providers, the simulator and the server.

pub mod autoscaler;
pub mod chart;
pub mod cli;
pub mod cluster;
pub mod controller;
pub mod housekeeping;
mod manifest;
pub mod metrics;
mod pem;
pub mod postgres;
pub mod providers;
pub mod recorder;
pub mod report;
pub mod server;
pub mod sim;
pub mod warnings;
pub mod yaml;
