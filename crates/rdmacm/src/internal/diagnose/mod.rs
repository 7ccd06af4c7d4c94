//! Why something failed, and what to do about it.
//!
//! A [`Failure`] holds the few facts that were at hand. [`diagnose`] asks the host for the rest, so
//! it is called only when somebody will read the result.

mod addresses;
mod diagnosis;
mod failure;
mod host;
mod words;

pub use addresses::{LEAVE_NAMESPACE, is_in_network_namespace};
pub use diagnosis::Diagnosis;
pub use failure::{Endpoint, Explain, Failure, Problem, Queue, Result, ShortName};
pub use host::Host;
pub use words::{diagnose, general_remedy};
