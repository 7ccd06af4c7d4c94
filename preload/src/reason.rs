//! Why a connection is on TCP.

macro_rules! reasons {
    ($($name:ident => $text:literal,)+) => {
        #[derive(Clone, Copy, PartialEq)]
        pub enum Reason {
            $($name,)+
        }

        impl Reason {
            pub fn text(self) -> &'static str {
                match self {
                    $(Self::$name => $text,)+
                }
            }

            /// The inverse of [`Self::code`].
            pub fn from_code(code: u8) -> Option<Self> {
                [$(Self::$name),+].get(usize::from(code.checked_sub(1)?)).copied()
            }

            /// Whether it keeps a connection off RDMA that might have used it.
            pub fn is_fall_back(self) -> bool {
                use Reason::*;
                !matches!(self, NotBusy | NotYet | Waiting | Closed | Idle | Exiting | ShutDown)
            }

            /// It is never zero.
            pub fn code(self) -> u8 {
                self as u8 + 1
            }
        }
    };
}

reasons! {
    NotBusy => "it is not busy yet",
    NotYet => "it has yet to move",
    Off => "RS_RDMA is off",
    NotInPeers => "RS_PEERS does not select it",
    NotInConfig => "preload_config does not select it",
    Loopback => "the address is loopback",
    NoDevice => "no RDMA device serves the address",
    Iwarp => "its device is iWARP",
    OldKernel => "the kernel is older than Linux 4.19",

    Interface => "the socket restricts its peers to one interface",
    Distance => "the socket restricts its peers by their distance",
    Filter => "the socket restricts its peers by a filter",
    Keys => "the socket restricts its peers by keys, IPsec or a BPF program",
    Option => "the socket has an option that acts on its packets or bytes",
    Flags => "the program uses a flag that RDMA cannot carry",
    Urgent => "the program uses urgent data",
    Signals => "the socket raises SIGIO",
    Splice => "the program uses splice, or the like",
    Stdio => "stdio may use it",
    ShutDown => "it is shut down",
    Passed => "it was passed to another process",
    Sandbox => "the process has a seccomp filter",
    IoUring => "the process uses io_uring",
    Exiting => "the process is ending",
    Watches => "it is in an epoll set that the preload cannot follow",

    UnseenWaits => "the program may wait for it past libc",
    OneShot => "its one-shot epoll registration has not been renewed",
    UnseenCalls => "some of its bytes went past the preload",
    Unread => "the program leaves its bytes unread",
    OtherUser => "another process uses it",
    OtherHolder => "a process without the preload holds it",
    NewProgram => "a new program inherits it",
    Credentials => "the process changes its credentials",
    Duplicate => "one of its descriptors was closed",
    Closed => "it is closed",

    Waiting => "the peer has not come to move it",
    Refused => "the peer has not offered RDMA for it",
    Silent => "the peer's host does not answer on RDMA",
    PortTaken => "its RDMA port is taken",
    NoMemory => "memory cannot be had or locked",
    NoDescriptor => "the process has no descriptor to spare",
    NoThread => "no thread can be started",
    Failed => "RDMA could not be set up",
    Slow => "the move took too long",
    Unproven => "the peer has not proved that it holds the connection",

    Idle => "it is idle",
    Stalled => "what it sent on RDMA was not read for a second",
    LinkLost => "its RDMA link is lost",
    Peer => "the peer has asked for that",
    Reset => "it was reset",
}
