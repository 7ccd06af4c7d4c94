//! Descriptors that go where our exports do not reach: to stdio, or to another process.

use std::ffi::c_int;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use zerocopy::FromZeros;

use crate::anchor::Label;
use crate::os::memory::Mapped;
use crate::os::{self, quietly};
use crate::slots::{self, Role};
use crate::startup::Reason;
use crate::{broker, listener, rendezvous, state};
use abi::{Errno, Result};
use sys::cancel;

/// What a whole family of forks shares.
#[derive(FromZeros)]
struct Family {
    /// An owner that sees this count move answers the claims before its next call, or its own
    /// bytes could overtake those that a child wrote earlier.
    claims: AtomicU32,
    /// By tag: whether another process has taken the connection up, and not merely inherited it.
    wanted: [AtomicBool; 1 << u16::BITS],
}

static FAMILY: Mapped<Family> = Mapped::new();
static ANSWERED: AtomicU32 = AtomicU32::new(0);

pub fn prepare() -> Result<()> {
    FAMILY.get_or_map(libc::MAP_SHARED).map(drop).ok_or(Errno::ENOMEM)
}

fn claims() -> u32 {
    FAMILY.get().map_or(0, |family| family.claims.load(SeqCst))
}

fn wanted(label: Label) -> Option<&'static AtomicBool> {
    FAMILY.get()?.wanted.get(usize::from(label.tag()))
}

pub fn set_wanted(label: Label, is_wanted: bool) {
    wanted(label).inspect(|wanted| wanted.store(is_wanted, SeqCst));
}

pub fn is_wanted(label: Label) -> bool {
    wanted(label).is_some_and(|wanted| wanted.load(SeqCst))
}

#[inline]
pub fn has_news() -> bool {
    claims() != ANSWERED.load(SeqCst)
}

/// Runs `answer`, after which the claims so far count as answered.
pub fn answering(answer: impl FnOnce()) {
    let claims = claims();
    answer();
    ANSWERED.store(claims, SeqCst);
}

/// Hands over a descriptor that is about to reach another process.
pub fn send_away(fd: c_int) {
    if let Role::Direct(rsocket) = slots::role(fd)
        && slots::is_owner()
    {
        state::with(|state| state.mark_shared(rsocket));
        Label::of(fd).inspect(|&label| set_wanted(label, true));
    }
    hand_over(fd);
}

/// Makes `fd` work without our help, for whoever holds it.
pub fn hand_over(fd: c_int) {
    match slots::role(fd) {
        Role::Plain | Role::Hidden => return,
        Role::Fresh if slots::is_owner() => slots::change(fd, Role::Plain),
        Role::Direct(_) if slots::is_owner() => {}
        Role::Direct(_) | Role::Inherited => _ = Label::of(fd).inspect(|&it| set_wanted(it, true)),
        _ => {}
    }
    pass_on(fd);
}

/// Likewise, where nobody may want it.
fn pass_on(fd: c_int) {
    let is_owner = slots::is_owner();
    match slots::get(fd) {
        Role::Direct(rsocket) if is_owner => state::with(|state| state.start_relay(rsocket)),
        Role::Connecting(rsocket) if is_owner => {
            state::with(|state| state.fall_back(rsocket, Reason::Because("the socket is shared")));
        }
        Role::Invited | Role::Inviting if is_owner && rendezvous::complete(fd) => hand_over(fd),
        role @ (Role::Direct(_) | Role::Inherited) => {
            if let Some(label) = Label::of(fd) {
                let inherited = slots::slot(fd).filter(|_| role == Role::Inherited);
                let owner = inherited.map_or_else(broker::user, |it| it.brokers_user.load(SeqCst));
                quietly(|| cancel::with_cancel_disabled(|| broker::call(label, fd, owner)));
                FAMILY.get().inspect(|family| _ = family.claims.fetch_add(1, SeqCst));
            }
            if is_owner {
                slots::change(fd, Role::Plain);
            }
        }
        Role::Listening(mailbox) => {
            quietly(|| listener::ask_for_port(mailbox, listener::Plea::Release))
        }
        _ => {}
    }
}

/// Hands over what a new program would inherit.
pub fn before_new_program() {
    for (fd, role) in
        (slots::in_use() && slots::is_program()).then(slots::all).into_iter().flatten()
    {
        if role.is_tracked() && quietly(|| os::survives_exec(fd)) {
            pass_on(fd);
        }
    }
    if slots::in_use() && slots::is_owner() && slots::is_program() {
        state::with(|state| {
            state.inheritable_relays().into_iter().for_each(|rsocket| state.mark_shared(rsocket));
        });
    }
}
