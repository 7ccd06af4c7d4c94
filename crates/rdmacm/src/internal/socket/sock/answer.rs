//! The server's side of one handshake, which a worker makes for a socket that is not yet accepted.

use std::time::Instant;

use abi::{Errno, Result};
use os::log::warning;
use os::sync::Mutex;

use super::role::Role;
use super::state::{Locked, Sock};
use crate::internal::socket::backlog::{Backlog, BacklogEntry, MAX_SILENT};
use crate::internal::socket::link::Link;
use crate::internal::socket::listener::Request;
use crate::internal::socket::options::OptionStore;
use crate::internal::socket::reactor::{Handle, Lane, SharedId};
use crate::internal::socket::stream::Transport;

/// Gives a request that has come to `listening` a socket of its own.
pub fn start(listening: &mut Locked<'_>, request: Request) -> Result<()> {
    let parent = listening.sock();
    let handle = Handle::new(parent.reactor());
    let entry = listening.listener().ok_or(Errno::EINVAL)?.entry_for(handle.token());
    // Until it is accepted, only the sizes matter.
    let options = OptionStore::for_stream(parent.family(), listening.options().sizes);
    let (family, role) = (parent.family(), Role::Unconnected(None));
    let sock = Sock::new(parent.runtime(), handle, family, role, options, Some(entry.clone()))?;

    let mut locked = sock.lock();
    request.id().set_owner(handle.token());
    locked.set_bound_address(request.id().source());
    *locked.role_mut() = Role::Answering(request);
    let begun = entry.begin();
    match begun {
        Ok(()) => handle.schedule(Lane::Setup),
        Err(_) => locked.finish(),
    }
    begun
}

/// In a shortage it waits for the unconfirmed clients, and takes the place of the silent ones.
pub fn answer(sock: &Sock) {
    let mut locked = sock.lock();
    let (Role::Answering(request), Some(entry)) = (locked.role(), sock.backlog_entry()) else {
        return;
    };
    let (id, sizes) = (request.id().share(), locked.options().sizes);
    locked.set_timer(None);
    drop(locked);

    let mut is_last_try = false;
    let answered = loop {
        let link =
            sock.reactor().retrying(|| Link::new(sock.handle(), &id, sizes)).map_err(Errno::from);
        if is_last_try || !link.as_ref().is_err_and(|error| error.is_shortage()) {
            break link.and_then(|link| reply(sock, entry, &id, link));
        }
        if drop_silent(sock, entry.backlog()) {
            continue;
        }
        let oldest = entry.backlog().lock().first_silence();
        if let Some(time) = oldest {
            let mut locked = sock.lock();
            let is_wanted = matches!(locked.role(), Role::Answering(_));
            return locked.set_timer(is_wanted.then_some(time));
        }
        // Another request may have dropped them just now.
        is_last_try = true;
    };
    if let Err(error) = answered
        && entry.withdraw()
    {
        warning!("{id}: the request could not be accepted: {error}");
        sock.lock().finish();
    }
    entry.schedule_listener();
}

/// The socket is a connection before the reply leaves, since it can be accepted at once.
fn reply(sock: &Sock, entry: &BacklogEntry, id: &SharedId, mut link: Link) -> Result<()> {
    let hello = link.hello().encode();
    let offer = link.offer(false, &hello);
    let host = sock.runtime().streams.host_of(id.destination())?;
    link.watch(sock.handle())?;
    let mut locked = sock.lock();
    let Role::Answering(request) = locked.take_role() else { return Err(Errno::ECONNABORTED) };
    let (own_id, peer) = request.into_parts();
    let transport = Transport::new(sock.handle(), (own_id, link), peer, host, Some(entry.clone()));
    locked.become_connected(transport);
    drop(locked);
    entry.answer();
    Ok(id.accept(&offer)?)
}

/// Drops the oldest clients that have not confirmed in time. Says whether there were any.
pub fn drop_silent(sock: &Sock, backlog: &Mutex<Backlog>) -> bool {
    let (now, mut count) = (Instant::now(), 0);
    let silent = std::iter::from_fn(|| backlog.lock().take_oldest_silent(now)).take(MAX_SILENT);
    for client in silent.filter_map(|token| sock.find(token)) {
        client.lock().finish();
        count += 1;
    }
    if count > 0 {
        warning!("{count} clients that did not confirm their connections were dropped for others");
    }
    count > 0
}
