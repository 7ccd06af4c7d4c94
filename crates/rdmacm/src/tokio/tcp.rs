//! The halves of a split [`Stream`](super::Stream), where [`tokio::net::tcp`] has TCP's.

pub use super::stream::split::{OwnedReadHalf, OwnedWriteHalf, ReadHalf, ReuniteError, WriteHalf};
