//! What a row of the table of programs holds.

use crate::Kind;
use crate::Library::{self, Distro, OverVerbs65, Preloaded, Replaced, Upstream65};

/// The server's library, and the client's.
pub type Ends = (Library, Library);

/// How to tell that the client may start.
#[derive(Clone, Copy)]
pub enum Ready {
    Listening,
    ListeningOnTcp,
    BoundToUdp,
}

pub struct Program {
    pub name: &'static str,
    /// A command line, split at spaces; empty if the client runs alone. It may begin with
    /// `NAME=VALUE` words. `{X}` is the setting `COMPAT_X`, `{UPSTREAM65}` the directory of
    /// rdma-core 65's programs, `{DAEMONS}` that of [`super::daemons`], `{RUST}` that of
    /// [`crate::build::rust_programs`], `{TARGET}` cargo's, and `{SOURCE}` that of this crate.
    pub server: &'static str,
    pub client: &'static str,
    pub ready: Ready,
    /// The server runs until it is killed. Otherwise it must exit with 0, as the client must.
    pub server_stays: bool,
    /// Texts in the standard output that show that the work was done.
    pub server_says: &'static [&'static str],
    pub client_says: &'static [&'static str],
    /// A file, and the copy of it that the server must have made.
    pub copies: Option<(&'static str, &'static str)>,
    /// The least number of RDMA packets, for a program that could have used TCP.
    pub packets: u64,
    /// The client's second connection is held until the server listens for it: see
    /// `c/second_listen.c`.
    pub listens_twice: bool,
    /// Neither end disconnects until both are about to: see `c/joint_disconnect.c`. For programs
    /// where one end may disconnect while the other waits for a send's completion.
    pub disconnects_jointly: bool,
    /// It destroys its channel without stopping the thread that reads it: see `c/event_thread.c`.
    pub leaves_event_thread: bool,
    /// It is a TCP program, which runs under the library's `librspreload.so`.
    pub preloads_sockets: bool,
    /// The runs on the main machine.
    pub ends: &'static [Ends],
    pub elsewhere: &'static [(Kind, &'static [Ends])],
}

pub const DEFAULT: Program = Program {
    name: "",
    server: "",
    client: "",
    ready: Ready::Listening,
    server_stays: false,
    server_says: &[],
    client_says: &[],
    copies: None,
    packets: 0,
    listens_twice: false,
    disconnects_jointly: false,
    leaves_event_thread: false,
    preloads_sockets: false,
    ends: MIX_A,
    elsewhere: &[],
};

/// Each mix has ours on both ends and upstream on either, and both ways of swapping it in.
pub const MIX_A: &[Ends] = &[(Preloaded, Preloaded), (Replaced, Distro), (Upstream65, Replaced)];
pub const MIX_B: &[Ends] = &[(Replaced, Replaced), (Preloaded, Upstream65), (Distro, Preloaded)];
pub const BOTH_MIXES: &[Ends] =
    &[MIX_A[0], MIX_A[1], MIX_A[2], MIX_B[0], MIX_B[1], MIX_B[2], (OverVerbs65, OverVerbs65)];

/// For rdma-core 65's programs, whose RPATH leads past the installed libraries to its own.
pub const MIX_65: &[Ends] =
    &[(OverVerbs65, OverVerbs65), (OverVerbs65, Upstream65), (Upstream65, OverVerbs65)];

pub const OURS: &[Ends] = &[(Preloaded, Replaced)];
pub const EACH_WAY: &[Ends] = &[(Preloaded, Preloaded), (Replaced, Replaced)];

/// Upstream's `rpoll` says POLLHUP beside the last data if the close has arrived too, and with
/// `-T a` its clients take that for a failure.
pub const OUR_CLIENT: &[Ends] = &[(Preloaded, Preloaded), (Upstream65, Replaced)];

/// Where the core cases also run.
pub const EVERYWHERE: &[(Kind, &[Ends])] =
    &[(Kind::Oldest, OURS), (Kind::Latest, OURS), (Kind::Iwarp, MIX_A), (Kind::TwoHosts, MIX_B)];
/// For what iWARP lacks: datagrams, atomics and InfiniBand addresses.
pub const EVERY_ROCE: &[(Kind, &[Ends])] =
    &[(Kind::Oldest, OURS), (Kind::Latest, OURS), (Kind::TwoHosts, OURS)];
