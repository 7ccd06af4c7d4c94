//! The tests of `like_tcp` on the kernel's TCP, which shows that they ask for nothing else.

use std::net;
use tokio::net as async_net;

mod like_tcp;
mod support;
