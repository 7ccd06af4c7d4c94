//! Framing of the kernel connection manager's commands and events.

use std::mem::offset_of;

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use abi::ucma::*;
use abi::{Errno, Result};

pub trait Command: IntoBytes + Immutable {
    /// The command with its header filled and its body zero.
    fn blank() -> Self;
}

/// A command that the kernel answers by writing to our memory.
pub trait Query: Command {
    fn reply_to(&mut self, address: u64, room: u16);
}

macro_rules! commands {
    ($($command:ident = $code:ident,)+) => {$(
        impl Command for $command {
            fn blank() -> Self {
                let body = size_of::<Self>() - size_of::<ucma_abi_cmd_hdr>();
                Self { cmd: $code, r#in: body as u16, ..FromZeros::new_zeroed() }
            }
        }
    )+};
}

macro_rules! queries {
    ($($command:ident = $code:ident,)+) => {$(
        commands!($command = $code,);

        impl Query for $command {
            fn reply_to(&mut self, address: u64, room: u16) {
                self.response = address;
                self.out = room;
            }
        }
    )+};
}

commands! {
    ucma_abi_accept = UCMA_CMD_ACCEPT,
    ucma_abi_bind = UCMA_CMD_BIND,
    ucma_abi_connect = UCMA_CMD_CONNECT,
    ucma_abi_disconnect = UCMA_CMD_DISCONNECT,
    ucma_abi_listen = UCMA_CMD_LISTEN,
    ucma_abi_notify = UCMA_CMD_NOTIFY,
    ucma_abi_reject = UCMA_CMD_REJECT,
    ucma_abi_resolve_addr = UCMA_CMD_RESOLVE_ADDR,
    ucma_abi_resolve_ib_service = UCMA_CMD_RESOLVE_IB_SERVICE,
    ucma_abi_resolve_route = UCMA_CMD_RESOLVE_ROUTE,
    ucma_abi_set_option = UCMA_CMD_SET_OPTION,
    ucma_abi_write_cm_event = UCMA_CMD_WRITE_CM_EVENT,
}

queries! {
    ucma_abi_create_id = UCMA_CMD_CREATE_ID,
    ucma_abi_destroy_id = UCMA_CMD_DESTROY_ID,
    ucma_abi_get_event = UCMA_CMD_GET_EVENT,
    ucma_abi_init_qp_attr = UCMA_CMD_INIT_QP_ATTR,
    ucma_abi_join_mcast = UCMA_CMD_JOIN_MCAST,
    ucma_abi_migrate_id = UCMA_CMD_MIGRATE_ID,
    ucma_abi_query = UCMA_CMD_QUERY,
}

/// Where the kernel writes when it runs a command.
#[derive(Debug, PartialEq)]
pub enum Destination {
    Nowhere,
    Memory { address: u64, room: u16 },
}

/// `None` for a command that we never give, and for one that is cut short.
#[inline]
pub fn destination(command: &[u8]) -> Option<Destination> {
    let (header, _) = ucma_abi_cmd_hdr::read_from_prefix(command).ok()?;
    let offset = match header.cmd {
        UCMA_CMD_ACCEPT
        | UCMA_CMD_BIND
        | UCMA_CMD_CONNECT
        | UCMA_CMD_DISCONNECT
        | UCMA_CMD_LISTEN
        | UCMA_CMD_NOTIFY
        | UCMA_CMD_REJECT
        | UCMA_CMD_RESOLVE_ADDR
        | UCMA_CMD_RESOLVE_IB_SERVICE
        | UCMA_CMD_RESOLVE_ROUTE
        | UCMA_CMD_SET_OPTION
        | UCMA_CMD_WRITE_CM_EVENT => return Some(Destination::Nowhere),
        UCMA_CMD_CREATE_ID => offset_of!(ucma_abi_create_id, response),
        UCMA_CMD_DESTROY_ID | UCMA_CMD_LEAVE_MCAST => offset_of!(ucma_abi_destroy_id, response),
        UCMA_CMD_GET_EVENT => offset_of!(ucma_abi_get_event, response),
        UCMA_CMD_INIT_QP_ATTR => offset_of!(ucma_abi_init_qp_attr, response),
        UCMA_CMD_JOIN_MCAST => offset_of!(ucma_abi_join_mcast, response),
        // The kernel does not check the room for this reply.
        UCMA_CMD_MIGRATE_ID if usize::from(header.out) >= size_of::<ucma_abi_migrate_resp>() => {
            offset_of!(ucma_abi_migrate_id, response)
        }
        UCMA_CMD_QUERY => offset_of!(ucma_abi_query, response),
        _ => return None,
    };
    let (address, _) = u64::read_from_prefix(command.get(offset..)?).ok()?;
    Some(Destination::Memory { address, room: header.out })
}

/// One arm of an event's parameter union. None only for a type that is no arm of it.
pub fn event_param<T: FromBytes + Immutable + KnownLayout>(
    event: &ucma_abi_event_resp,
) -> Option<&T> {
    T::ref_from_prefix(event.param.as_bytes()).ok().map(|(arm, _)| arm)
}

/// Lays `parts` end to end, and refuses more than `limit` bytes in all.
pub fn private_data(parts: &[&[u8]], limit: u8) -> Result<([u8; RDMA_MAX_PRIVATE_DATA], u8)> {
    let length = parts.iter().map(|part| part.len()).sum::<usize>();
    let length =
        u8::try_from(length).ok().filter(|&length| length <= limit).ok_or(Errno::EINVAL)?;
    let mut data = [0; RDMA_MAX_PRIVATE_DATA];
    for (to, from) in data.iter_mut().zip(parts.iter().copied().flatten()) {
        *to = *from;
    }
    Ok((data, length))
}

/// Names a service by number if the text reads as a C integer, else by name.
pub fn ib_service(text: &[u8]) -> Result<ucma_abi_ib_service> {
    let mut service = ucma_abi_ib_service::new_zeroed();
    if let Some(number) = c_integer(text) {
        service.flags = UCMA_IB_SERVICE_FLAG_ID;
        service.service_id = number;
    } else if text.len() < UCMA_IB_SERVICE_NAME_SIZE {
        service.flags = UCMA_IB_SERVICE_FLAG_NAME;
        let _ = text.write_to_prefix(&mut service.service_name);
    } else {
        return Err(Errno::EINVAL);
    }
    Ok(service)
}

fn c_integer(text: &[u8]) -> Option<u64> {
    let (digits, radix) = match text.trim_ascii_start() {
        [b'0', b'x' | b'X', digits @ ..] => (digits, 16),
        digits @ [b'0', ..] => (digits, 8),
        digits => (digits, 10),
    };
    u64::from_str_radix(str::from_utf8(digits).ok()?, radix).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_header_counts_only_the_body() {
        let listen = ucma_abi_listen::blank();
        assert_eq!((listen.cmd, listen.r#in, listen.out), (7, 8, 0));
    }

    #[test]
    fn private_data_is_joined_up_to_its_limit() {
        let (data, length) = private_data(&[b"ab", b"", b"c"], 3).unwrap();
        assert_eq!((&data[..4], length), (&b"abc\0"[..], 3));
        assert_eq!(private_data(&[b"ab", b"cd"], 3).err(), Some(Errno::EINVAL));
        assert_eq!(private_data(&[&[1; 36], &[1; 255]], 255).err(), Some(Errno::EINVAL));
    }

    #[test]
    fn a_service_is_a_number_or_a_name() {
        let id = |text: &str| ib_service(text.as_bytes()).map(|it| (it.flags, it.service_id));
        assert_eq!(["18", "0x12", "022"].map(id), [Ok((UCMA_IB_SERVICE_FLAG_ID, 18)); 3]);
        assert_eq!(id("18th"), Ok((UCMA_IB_SERVICE_FLAG_NAME, 0)));
        assert_eq!(id(&"n".repeat(64)), Err(Errno::EINVAL));
    }
}
