//! A socket's QPs and registered memory.

mod connected;
mod queues;

pub use connected::{Completed, Link};
pub use queues::{IdQp, create_region, max_queue_depth, out_of_memory};
