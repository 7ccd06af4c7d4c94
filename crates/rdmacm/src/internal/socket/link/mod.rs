//! A socket's QPs and registered memory.

mod connected;
mod local_event;
mod queues;
mod receive_memory;
mod ring;
mod send_memory;

pub use connected::{Completed, Link};
pub use local_event::LocalEvent;
pub use queues::{IdQp, create_region, max_queue_depth, out_of_memory};
pub use ring::{GrownRing, Quota};
