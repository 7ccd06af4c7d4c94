//! The tests of `like_tcp` with only the imports changed, and those that TCP has no twin for.

use rdmacm::net;
use rdmacm::tokio as async_net;

mod like_tcp;
mod rdma_only;
mod support;
