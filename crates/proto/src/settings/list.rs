//! Every setting. The library, `rdmacm config`, the doctor and the manual's table all go by this.

use std::ffi::CStr;

use super::form::Form;

#[derive(Debug, PartialEq)]
pub struct Setting {
    pub variable: &'static CStr,
    pub form: Form,
    /// In words.
    pub default: &'static str,
    pub meaning: &'static str,
}

impl Setting {
    pub fn name(&self) -> &'static str {
        self.variable.to_str().unwrap_or_default()
    }

    pub fn named(name: &[u8]) -> Option<&'static Self> {
        ALL.iter().copied().find(|it| name.eq_ignore_ascii_case(it.variable.to_bytes()))
    }
}

macro_rules! settings {
    ($($name:ident: $form:expr, $default:literal, $meaning:literal;)+) => {
        $(pub const $name: &Setting = &Setting {
            variable: match CStr::from_bytes_until_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => c"",
            },
            form: $form,
            default: $default,
            meaning: $meaning,
        };)+

        pub const ALL: &[&Setting] = &[$($name),+];
    };
}

const ANY: Form = Form::Optional(u32::MAX);

settings! {
    RDMACM_LOG: Form::Level, "off", "What to log: off, warn, info or debug";
    RDMACM_LOG_FILE: Form::Path, "standard error", "The file that the log is appended to";
    RDMACM_TOS: Form::Tos, "the kernel's", "Types of service by port, such as 4420=104,32";
    RDMACM_HA: Form::Word(&["report", "disconnect"]), "report",
        "What the fail-over of a bond does to its connections: report or disconnect";
    RDMACM_CONNECT_TIMEOUT_MS: ANY, "off", "Milliseconds after which an unanswered connect fails";
    RDMACM_LINK_DOWN_MS: ANY, "off",
        "Milliseconds for which a port is down before its connections are disconnected";
    RDMACM_ACK_TIMEOUT: Form::Optional(31), "off",
        "N from 1 to 31: a QP waits 4.096 us times 2 to the N for an ack. With 0 it waits for ever.";
    RDMACM_RETRY_COUNT: Form::Optional(7), "off",
        "How often a QP sends again for want of an ack, from 0 to 7";
    RDMACM_RNR_RETRY_COUNT: Form::Optional(7), "off",
        "How often a QP sends again to a receiver that is not ready, from 0 to 6. 7 has no end.";

    RS_RDMA: Form::Word(&["auto", "eager", "off"]), "auto",
        "Which connections the preload moves: auto the busy ones, eager all, and off none";
    RS_PEERS: Form::Peers, "all",
        "The only subnets and ports for which the preload uses RDMA, such as 192.0.2.0/24:5432,:6379";
    RS_CONNECT_TIMEOUT_MS: Form::Number, "1000",
        "Milliseconds that the preload waits for an eager move, or for a direct peer";
    RS_REFUSE_IO_URING: Form::Number, "0",
        "With 1 the preload refuses io_uring, so that a program uses epoll";
    RS_SQ_SIZE: Form::Number, "the library's", "RDMA_SQSIZE of the preload's rsockets to direct peers";
    RS_RQ_SIZE: Form::Number, "the library's", "RDMA_RQSIZE of those";
    RS_INLINE: Form::Number, "the library's", "RDMA_INLINE of those";
    RS_LINGER_MS: Form::Number, "as the relay needs",
        "Milliseconds that an exiting process waits for an idle relay to a direct peer";
    RS_IWARP: Form::Number, "0", "With 1 the preload looks for direct peers on iWARP too";
}

/// A file with one of the rsockets' defaults.
pub struct SocketFile {
    pub name: &'static str,
    pub default: &'static str,
    pub meaning: &'static str,
}

macro_rules! socket_files {
    ($($constant:ident: $name:literal, $default:literal, $meaning:literal;)+) => {
        $(pub const $constant: &SocketFile =
            &SocketFile { name: $name, default: $default, meaning: $meaning };)+

        pub const SOCKET_FILES: &[&SocketFile] = &[$($constant),+];
    };
}

socket_files! {
    RECEIVE_BYTES: "mem_default", "131072", "Bytes of an rsocket's receive buffer";
    SEND_BYTES: "wmem_default", "131072", "Bytes of its send buffer";
    SEND_QUEUE: "sqsize_default", "384", "Entries in its send queue";
    RECEIVE_QUEUE: "rqsize_default", "384", "Entries in its receive queue";
    INLINE_BYTES: "inline_default", "64", "Bytes that it sends inline";
    IOMAP_SLOTS: "iomap_size", "0", "Buffers that its peer may map with riomap";
    POLLING_TIME: "polling_time", "10, or 0 with one CPU",
        "Microseconds for which a call polls before it sleeps";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_each_row() {
        let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/settings.md");
        let manual = std::fs::read_to_string(manual).unwrap();
        let variables = ALL.iter().map(|it| (it.name(), it.meaning, it.default));
        let files = SOCKET_FILES.iter().map(|it| (it.name, it.meaning, it.default));
        let rows = variables.chain(files).map(|(a, b, c)| format!("| `{a}` | {b} | {c} |\n"));
        let missing: String = rows.filter(|row| !manual.contains(row)).collect();
        assert!(missing.is_empty(), "docs/settings.md lacks:\n{missing}");
    }
}
