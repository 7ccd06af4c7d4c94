//! One socket: its state in [`Sock`], and the calls on it, which take several steps or sleep.

pub mod accept;
mod answer;
pub mod bind;
pub mod close;
pub mod connect;
pub mod datagrams;
mod exit;
pub mod iomap;
pub mod listen;
pub mod open;
pub mod polling;
mod role;
pub mod sockopt;
mod source;
mod state;
mod supervise;
pub mod transfer;
mod wait;

pub use exit::end_streams;
pub use open::is_running;
pub use state::{Locked, Sock};
pub use wait::Blocking;
