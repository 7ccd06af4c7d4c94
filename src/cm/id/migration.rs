//! Moving an id to another channel.

use super::{Id, Locked, Phase, reached};
use crate::cm::channel::{self, Channel};
use crate::memory::Handle;
use abi::cma::rdma_event_channel;
use abi::{Errno, Result};
use os::heap;

impl Id {
    /// Moves the id to `channel`, or makes it synchronous, once its events are acknowledged.
    pub fn migrate(&self, channel: Option<Handle<rdma_event_channel>>) -> Result<()> {
        let (was_synchronous, reported) = {
            let mut locked = self.lock();
            (locked.synchronous, locked.move_to(channel)?)
        };
        if was_synchronous {
            self.ack_kept_event();
        }
        self.wait_for_acks("rdma_migrate_id", |state| reached(state.acknowledged, reported));
        Ok(())
    }
}

impl Locked<'_> {
    /// Returns how many events the id has reported.
    pub fn move_to(&mut self, channel: Option<Handle<rdma_event_channel>>) -> Result<u32> {
        let slot = self.id.public.channel();
        // Its own channel is about to be closed, so it cannot move there.
        if self.synchronous && (channel.is_none() || channel == slot.get()) {
            return Err(Errno::EINVAL);
        }
        let own_channel = channel.is_none().then(channel::open).transpose()?;
        let target = channel.or(own_channel.as_ref().map(Channel::handle)).ok_or(Errno::EINVAL)?;
        let kernel = self.kernel()?;
        if self.phase == Phase::Listening && !self.former_channels.contains(&kernel.channel) {
            heap::push(&mut self.former_channels, kernel.channel)?;
        }
        let reported = kernel.migrate(target.fd())?;
        if let Some(herald) = &mut self.herald
            && herald.migrate(target.fd()).is_ok()
        {
            herald.channel = target.fd();
        }

        if self.synchronous {
            slot.take();
        }
        slot.set(Some(target));
        self.synchronous = own_channel.map(Channel::release).is_some();
        self.awaited = None;
        Ok(reported)
    }
}
