//! What becomes of the connections when the process starts, forks, runs another program, changes
//! its credentials or ends.

use std::ffi::c_int;

use os::fd::Fd;
use os::status;
use os::thread::{self, as_library};
use proto::migration::Wish;

use crate::connection::{CONNECTIONS, Connection, Flags, Locked, is_standard_stream, next_epoch};
use crate::journal::Journals;
use crate::reason::Reason;
use crate::set::{Set, Watch};
use crate::sys::lock::InChild;
use crate::sys::signals::{Critical, critical};
use crate::sys::slab::{Pooled, Ref};
use crate::sys::{fd, process};
use crate::{
    claims, completions, descriptors, direct, hidden, peers, policy, returning, settings, wakers,
    worker,
};

/// How long a new program has to start, before we look whether it holds a socket.
const SPAWN_MS: u64 = 1000;

fn connections() -> impl Iterator<Item = Ref<Connection>> {
    Connection::slab().all().filter(|it| it.tcp().0 >= 0)
}

/// Finds the sockets that the program has inherited.
pub fn start() {
    process::take_ownership();
    critical(|critical| {
        // The program may change its root, or use up its descriptors, before its first socket.
        as_library(os::settings::host_file);
        let Ok(directory) = Fd::open(c"/proc/self/fd", libc::O_RDONLY) else {
            return (0..64).for_each(|fd| adopt_inherited(critical, fd));
        };
        process::for_each_number(directory.raw(), |fd| adopt_inherited(critical, fd));
        drop(directory);
        for (_, connection) in CONNECTIONS.all().take_while(|(fd, _)| *fd <= 2) {
            returning::claim(critical, &connection);
        }
    });
}

fn adopt_inherited(critical: &Critical, fd: c_int) {
    if !CONNECTIONS.has(fd) {
        descriptors::adopt(critical, fd);
        // The last program claimed it for one that might lack the preload.
        if let Some(connection) = CONNECTIONS.get(fd).filter(|it| fd > 2 && it.has_one_descriptor())
        {
            claims::release(connection.tcp());
        }
    }
}

pub extern "C" fn before_fork() {
    if thread::is_isolated() || connections().next().is_none() {
        return;
    }
    critical(|critical| {
        let count = connections().filter(|it| Locked::new(it, critical).lacks_journal()).count();
        let mut journals = (count > 0).then(|| Journals::new(count).ok()).flatten();
        for connection in connections() {
            let mut locked = Locked::new(&connection, critical);
            locked.give_journal(journals.as_mut());
            if is_standard_stream(&connection) {
                connection.set(Flags::SHARED);
            } else {
                locked.release_claim();
            }
        }
        next_epoch();
    });
}

pub fn after_fork(child: &InChild) {
    process::take_ownership();
    Connection::slab().all().for_each(|it| it.forget_parents(child));
    Set::slab().all().for_each(|it| it.forget_parents(child));
    Watch::slab().all().for_each(|it| it.forget_parents(child));
    completions::forget_parents(child);
    wakers::forget_parents(child);
    worker::forget_parents(child);
    hidden::close_inherited(child);
    as_library(status::forget_parents);
    connections().for_each(|it| it.list_anew());
    next_epoch();
    for connection in connections().filter(|it| it.is(Flags::STDIO) || is_standard_stream(it)) {
        claims::share(connection.tcp());
    }
}

/// Another program is about to hold the socket, and may use it without asking.
fn expose(critical: &Critical, connection: &Connection) {
    connection.postpone(SPAWN_MS);
    returning::hand_over(critical, connection, Reason::NewProgram);
    connection.set(Flags::EXPOSED);
    Locked::new(connection, critical).journal().inspect(|journal| journal.expose());
}

fn inherited() -> impl Iterator<Item = (c_int, Ref<Connection>)> {
    CONNECTIONS.all().filter(|(fd, it)| !it.is(Flags::LISTENING) && fd::survives_exec(*fd))
}

/// For `system`, `posix_spawn` and the like, whose child runs none of our code.
pub fn before_spawn() {
    critical(|critical| {
        for (_, connection) in inherited() {
            expose(critical, &connection);
            if !is_standard_stream(&connection) {
                Locked::new(&connection, critical).release_claim();
            }
        }
        next_epoch();
    });
}

/// The descriptor goes to a process of which we know nothing, at a time that we do not know.
pub fn send_away(fd: c_int) {
    let Some(connection) = CONNECTIONS.get(fd).filter(|it| !it.is(Flags::LISTENING)) else {
        return;
    };
    critical(|critical| {
        returning::pin_for_all(critical, &connection, Reason::Passed);
        Locked::new(&connection, critical).release_claim();
        next_epoch();
    });
}

pub fn before_exec() {
    critical(|critical| {
        if !process::is_owner() {
            return inherited()
                .for_each(|(fd, it)| descriptors::reclaim_from_parent(critical, &it, fd));
        }
        for (_, connection) in inherited() {
            expose(critical, &connection);
            // The claim outlasts the exec.
            connection.set(Flags::SHARED);
            claims::share(connection.tcp());
        }
        // The exec may fail, so the others are not closed yet.
        connections().for_each(|it| it.postpone(SPAWN_MS));
        leave_all(critical, |_| Wish::Stay, Reason::NewProgram);
        if direct::has_relays() {
            as_library(direct::outlive_exec);
        }
    });
}

fn leave_all(critical: &Critical, wish: fn(&Connection) -> Wish, reason: Reason) {
    let concerned = || connections().filter(|it| it.is(Flags::MANAGED | Flags::REQUESTED));
    concerned().for_each(|it| Locked::new(&it, critical).leave(wish(&it), reason));
    let deadline = returning::answer_deadline();
    concerned().for_each(|it| returning::await_answer(critical, &it, deadline));
}

/// The kernel takes RDMA commands only under the credentials that opened the device.
pub fn before_new_credentials() {
    if process::is_owner() && !thread::is_library() {
        critical(|critical| {
            leave_all(critical, |_| Wish::Stay, Reason::Credentials);
            worker::retire(critical);
        });
    }
}

/// A filter may kill the process for any system call that the program would not have made.
pub fn before_sandbox() {
    if !process::is_owner() || thread::is_library() {
        return;
    }
    critical(|critical| {
        keep_all_on_tcp(critical, Reason::Sandbox);
        connections().for_each(|it| peers::stop_serving(&it));
        worker::dismiss(critical);
        worker::retire(critical);
        descriptors::stop_tracking();
    });
}

/// Any socket's bytes may now go past us.
pub fn after_io_uring_setup() {
    if process::is_owner() && !descriptors::is_untracked() {
        critical(|critical| keep_all_on_tcp(critical, Reason::IoUring));
    }
}

fn keep_all_on_tcp(critical: &Critical, reason: Reason) {
    policy::stop_moving(reason);
    for connection in connections().filter(|it| !it.is(Flags::LISTENING)) {
        returning::pin(critical, &connection, reason);
    }
}

/// A server that forbids itself to fork, as HAProxy does, can start no thread either.
pub fn before_forbidding_threads() {
    if !process::is_owner() || descriptors::is_untracked() || connections().next().is_none() {
        return;
    }
    critical(|critical| {
        connections().for_each(|it| peers::stop_serving(&it));
        if !settings::get().is_off() && process::sees_rdma_device() {
            worker::reserve(critical);
        }
    });
}

/// libc ends a process with its last thread, and ours must not count.
pub fn before_main_thread_leaves() {
    critical(|critical| {
        worker::dismiss(critical);
        as_library(thread::exit_with_last_of_program);
    });
}

/// It comes after every exit handler and destructor. `is_orderly` is false for `_exit`.
pub fn before_exit(is_orderly: bool) {
    let is_concerned =
        connections().any(|it| it.is(Flags::MANAGED | Flags::REQUESTED)) || direct::has_relays();
    if !is_concerned || descriptors::is_untracked() || !process::is_owner() {
        return;
    }
    // A stream may be on a relayed connection, and `exit` would flush it too late.
    if is_orderly && direct::has_relays() {
        os::exit::flush_streams();
    }
    critical(|critical| {
        policy::stop_moving(Reason::Exiting);
        leave_all(critical, returning::closing_wish, Reason::Closed);
        if direct::has_relays() {
            let is_held_elsewhere = let_go_of_relays();
            as_library(|| direct::finish(is_held_elsewhere));
        }
    });
}

/// `daemon` ends the parent without us.
pub fn before_daemon() {
    critical(|critical| {
        leave_all(critical, |_| Wish::Stay, Reason::OtherUser);
        if direct::has_relays() {
            as_library(|| direct::outlive_daemon(let_go_of_relays));
        }
    });
}

/// Closes our end of each relayed connection. Returns whether another process uses one.
fn let_go_of_relays() -> bool {
    let (null, mut is_held_elsewhere) = (Fd::open(c"/dev/null", libc::O_RDWR), false);
    for connection in connections().filter(|it| it.is(Flags::RELAYED)) {
        is_held_elsewhere |= claims::has_other_user(connection.tcp());
        for fd in CONNECTIONS.descriptors_of(connection.key()) {
            if null.as_ref().ok().is_none_or(|null| fd::replace(fd, null.raw()).is_err()) {
                fd::close(fd);
            }
        }
    }
    is_held_elsewhere
}
