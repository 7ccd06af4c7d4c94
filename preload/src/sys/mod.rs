//! Safe forms of what the preload needs from libc, past its own exports. Nothing here allocates, so
//! a signal handler may reach all of it.

pub mod buffers;
pub mod fd;
pub mod lock;
pub mod process;
pub mod real;
pub mod signals;
pub mod slab;
pub mod tcp;
pub mod tls;
pub mod verbs;
pub mod wait;
