//! The machines that a case can ask for.

use crate::adapter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// This machine, for what needs no device.
    Host,
    /// Linux 6.12 with Soft-RoCE; or this machine's adapter, if `COMPAT_SERVER_ADDR` is set.
    Main,
    /// Linux 5.10 with Soft-RoCE.
    Oldest,
    /// Debian's newest backported kernel, with Soft-RoCE.
    Latest,
    /// Linux 6.1 with Soft-iWARP.
    Iwarp,
    /// Two guests like `Main` on one cable: the server's, and the client's.
    TwoHosts,
    /// Like `Main`, with one CPU whose clock advances 1 ns for each instruction.
    InstructionClock,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Host,
        Self::Main,
        Self::Oldest,
        Self::Latest,
        Self::Iwarp,
        Self::TwoHosts,
        Self::InstructionClock,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Main => "main",
            Self::Oldest => "oldest",
            Self::Latest => "latest",
            Self::Iwarp => "iwarp",
            Self::TwoHosts => "two_hosts",
            Self::InstructionClock => "instruction_clock",
        }
    }

    /// Whether it is a guest, which a case may wreck.
    pub fn is_disposable(self) -> bool {
        self != Self::Host && adapter::address().is_none()
    }
}
