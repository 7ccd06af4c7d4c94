//! The reasons in an InfiniBand or RoCE reject message (IBTA volume 1, section 12.6.7.2).

pub const NO_LISTENER: i32 = 8;
pub const STALE_CONNECTION: i32 = 10;
pub const BY_PROGRAM: i32 = 28;
pub const VENDOR_OPTION: u8 = 35;

/// For [`BY_PROGRAM`] without private data. Linux also sends that when no listener has the address.
pub const OTHER_ADDRESS_OR_PROGRAM: &str = "its listener is on another address of that host, or the peer's program refused it: see \"rdma resource show cm_id\" there, and that program's log";

/// A reason's name, and what a user can do about it.
pub fn describe(reason: i32) -> (&'static str, &'static str) {
    const BUSY: &str = "the peer is short of resources: retry, or raise its limits";
    const STALE: &str = "the two ends disagree about an earlier connection: retry";
    const PATH: &str = "the peer does not accept the path: compare both ports' configuration";
    const MISMATCH: &str = "the peer does not support the request: compare both programs' settings";
    const MOVED: &str = "the service is at another port: connect there";
    match reason {
        1 => ("no QP available", BUSY),
        2 => ("no EE context available", BUSY),
        3 => ("no resources available", BUSY),
        4 => ("timeout", "the peer gave up waiting, or closed its id first: answer sooner"),
        5 => ("unsupported request", MISMATCH),
        6 => ("invalid communication ID", STALE),
        7 => ("invalid communication instance", STALE),
        NO_LISTENER => (
            "invalid service ID",
            "nothing listens on that address and RDMA port: start the server, or correct the port",
        ),
        9 => ("invalid transport service type", MISMATCH),
        STALE_CONNECTION => ("stale connection", STALE),
        11 => ("RDC does not exist", MISMATCH),
        12 => ("primary remote port GID rejected", PATH),
        13 => ("primary remote port LID rejected", PATH),
        14 => ("invalid primary SL", PATH),
        15 => ("invalid primary traffic class", PATH),
        16 => ("invalid primary hop limit", PATH),
        17 => ("invalid primary packet rate", PATH),
        18 => ("alternate remote port GID rejected", PATH),
        19 => ("alternate remote port LID rejected", PATH),
        20 => ("invalid alternate SL", PATH),
        21 => ("invalid alternate traffic class", PATH),
        22 => ("invalid alternate hop limit", PATH),
        23 => ("invalid alternate packet rate", PATH),
        24 => ("port and CM redirection", MOVED),
        25 => ("port redirection", MOVED),
        26 => ("invalid path MTU", "give both interfaces the same MTU"),
        27 => ("insufficient responder resources", "lower initiator_depth"),
        BY_PROGRAM => ("consumer reject", "the peer's program refused it: see that program's log"),
        29 => ("RNR retry count reject", "change rnr_retry_count"),
        30 => ("duplicate local communication ID", STALE),
        31 => ("unsupported class version", MISMATCH),
        32 => ("invalid primary flow label", PATH),
        33 => ("invalid alternate flow label", PATH),
        35 => ("vendor option not supported", "the peer refused our ECE options: connect without"),
        _ => ("unknown reason", "see the peer's log"),
    }
}
