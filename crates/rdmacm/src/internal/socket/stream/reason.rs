//! Why a connection failed, in words.

use abi::Errno;

use crate::internal::diagnose::Failure;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
    /// The peer's own message said so.
    PeerReset,
    /// It has closed, and we went on sending.
    PeerClosed,
    /// The connection ended without the peer's last message.
    Disconnected,
    DeviceRemoved,
    NoAnswer,
    UnansweredProbe,
    /// The peer broke the protocol in this way.
    Violation(&'static str),
    TransferFailed,
}

impl Reason {
    /// Flushed work and a disconnect follow every failure, and so say least about it.
    pub fn is_vague(self) -> bool {
        self == Self::Disconnected
    }

    pub fn explain(self, error: Errno) -> Failure {
        let (cause, remedy) = match self {
            Self::PeerReset => (
                "the peer reset the connection",
                "check whether it closed with data unread, or with a linger time of zero",
            ),
            Self::PeerClosed => ("the peer has closed the connection", "connect again"),
            Self::Disconnected => (
                "the connection ended before the peer had ended its stream",
                "check whether the peer's process is still running",
            ),
            Self::DeviceRemoved => ("its device was removed", "connect again"),
            Self::NoAnswer => ("the peer stopped answering", "check its host and the network"),
            Self::UnansweredProbe => ("a probe had no answer", "check the peer and the network"),
            Self::Violation(violation) => {
                (violation, "the peer broke the rsocket protocol: check that it is an rsocket")
            }
            Self::TransferFailed => ("a transfer failed", "see the kernel's log"),
        };
        Failure::explained(error, cause, remedy)
    }
}
