//! The providers, and what they share.
//!
//! A provider is one folder with one [`Driver`], and one line in `registry.rs`. [`Providers`] routes the actors' calls
//! to it, and does for every driver what does not depend on the provider: Secrets, user data, bootstrap tokens, the
//! life of a watch, and the limits of trust.

pub mod azure;
mod driver;
mod http;
pub mod kubevirt;
pub mod libvirt;
mod pool;
mod registry;
mod router;
mod schema;
mod secrets;
mod session;
mod slots;
mod tokens;
mod user_data;
pub mod vsphere;
mod watching;

pub use driver::{Check, Driver, Order};
pub use pool::Pool;
pub use registry::{ProviderFlags, blueprint, schema};
pub use router::{Providers, Setup};
pub use schema::free_form;
pub use secrets::Secret;
pub(crate) use secrets::is_object_name;
pub use user_data::UserData;
pub use watching::Reporter;
