//! The connection manager: devices, channels and ids.
//!
//! An [`Id`] has no lock and is in no table. Its owner chooses the uid that its events carry, finds
//! it again by that, and lends it the QP. Calls return a `Failure`, which the owner logs once with
//! [`explain::warn`]; only events are logged here.

pub mod addrinfo;
mod alarm;
mod channel;
pub mod device;
mod event;
pub mod explain;
mod id;
mod kernel;
mod listing;
mod lookup;
mod multicast;
mod names;
mod new_id;
mod offer;
mod phase;
mod policy;
mod qp;
mod queue_pair;
mod route;
mod route_query;
mod service_level;
mod supervision;

pub use alarm::disarm_all_on;
pub use channel::Channel;
pub use device::Device;
pub use event::{Event, EventName, Param, RawEvent, fresh_uid};
pub use id::{Id, Placement, usual_qp_type};
pub use kernel::MAX_PATHS;
pub use multicast::Membership;
pub use names::Names;
pub use new_id::NewId;
pub use offer::Offer;
pub use qp::Transition;
pub use queue_pair::QueuePair;
pub use route::{Changes, Route};
pub use route_query::{RouteChoice, RouteQuery};
