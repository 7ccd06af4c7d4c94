//! What all the sockets of one process share.

use abi::Result;
use os::fork;

use super::config::Config;
use super::reactor::Sources;
use super::readiness::WakerPool;
use super::stream::Streams;

/// `S` is the socket.
pub struct Runtime<S> {
    pub config: Config,
    pub wakers: WakerPool,
    pub streams: Streams,
    /// Also those that await an accept, or finish after their close.
    pub sockets: Sources<S>,
    /// That of the process that made it.
    fork_generation: u32,
}

impl<S> Runtime<S> {
    pub fn new() -> Result<Self> {
        Ok(Self {
            config: Config::read()?,
            wakers: WakerPool::new()?,
            streams: Streams::default(),
            sockets: Sources::new()?,
            fork_generation: fork::generation(),
        })
    }

    /// Whether this is a child of the process that made it.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        self.fork_generation != fork::generation()
    }
}
