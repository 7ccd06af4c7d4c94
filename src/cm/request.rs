//! Giving a connection request an id of its own.

use zerocopy::FromZeros;

use super::explain;
use super::id::{Id, Locked, Phase};
use super::kernel::{KernelId, Paths};
use crate::memory::Cookie;
use abi::ucma::{ucma_abi_conn_param, ucma_abi_event_resp};
use abi::{Errno, Result};
use os::heap::Shared;
use os::log::warning;
use proto::ucma::event_param;

impl Locked<'_> {
    /// Makes the id for a request to this listener, or else rejects the request.
    ///
    /// Only a synchronous listener learns of a shortage, as `accept` would tell it. An event
    /// loop would take the error for its channel's, and a peer could then stop the server.
    pub fn admit(
        &self,
        mut request: KernelId,
        raw: &ucma_abi_event_resp,
    ) -> Result<Option<Shared<Id>>> {
        match self.build_request_id(&mut request, raw) {
            Ok(id) => Ok(Some(id)),
            Err(error) => {
                let _ = request.destroy();
                if !self.is_destroyed() {
                    warning!(
                        "{}: a request was rejected because it could not be set up: {error}; {}",
                        self.id,
                        explain::remedy(error)
                    );
                }
                if self.synchronous && error.is_shortage() { Err(error) } else { Ok(None) }
            }
        }
    }

    /// On failure, `request` says where the kernel's id is.
    fn build_request_id(
        &self,
        request: &mut KernelId,
        raw: &ucma_abi_event_resp,
    ) -> Result<Shared<Id>> {
        // Another thread may have destroyed the listener since the kernel gave us its event.
        self.kernel()?;
        let mut paths = Paths::new_zeroed();
        let (binding, gids) = request.describe(Some(&mut paths)).or_else(|error| {
            // A migrating listener takes its queued events along, but not their new ids.
            let fetch = |&channel| KernelId { channel, ..*request }.migrate(request.channel).ok();
            self.former_channels.iter().find_map(fetch).ok_or(error)?;
            request.describe(Some(&mut paths))
        })?;

        let listener = &self.id.public;
        let channel = listener.channel().get().filter(|_| !self.synchronous);
        let context = Cookie::new(listener.context().get());
        let id = Id::register(channel, context, listener.ps().get(), listener.qp_type().get())?;
        let mut new = id.lock();
        let settle = |new: &mut Locked<'_>| {
            let target = new.channel()?;
            new.store_binding(&binding)?;
            if request.channel != target {
                request.migrate(target)?;
            }
            Ok(())
        };
        settle(&mut new).inspect_err(|_: &Errno| new.retire(0))?;

        let asked = event_param::<ucma_abi_conn_param>(raw);
        new.handle = request.handle;
        new.phase = Phase::Routed;
        new.requested_depths =
            asked.map_or((0, 0), |it| (it.initiator_depth, it.responder_resources));
        new.remote_ece = raw.ece;
        new.store_gids(gids);
        new.store_paths(paths.as_slice());
        new.inherit_options(self);
        drop(new);
        Ok(id)
    }
}
