//! Between std's socket addresses and the core's.

use std::io;
use std::net::{SocketAddr, SocketAddrV6, ToSocketAddrs};

use abi::{Errno, Result};
use proto::address::Address;

pub fn from_core(address: &Address) -> Result<SocketAddr> {
    let Some(v6) = address.as_ipv6() else {
        return address.socket_addr().ok_or(Errno::EAFNOSUPPORT);
    };
    let ip = v6.sin6_addr.into();
    Ok(SocketAddrV6::new(ip, address.port(), v6.sin6_flowinfo, v6.sin6_scope_id).into())
}

pub fn no_addresses() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidInput, "the name resolved to no address")
}

/// Gives the first success, or else the last error.
pub fn try_each<T>(
    addresses: impl ToSocketAddrs,
    mut attempt: impl FnMut(SocketAddr) -> io::Result<T>,
) -> io::Result<T> {
    let mut last_error = None;
    for address in addresses.to_socket_addrs()? {
        match attempt(address) {
            Ok(value) => return Ok(value),
            Err(error) => last_error = Some(error),
        }
    }
    Err(last_error.unwrap_or_else(no_addresses))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_comes_back_whole() {
        for text in ["192.0.2.1:7471", "[2001:db8::1]:1", "[fe80::1%3]:65535"] {
            let address: SocketAddr = text.parse().unwrap();
            assert_eq!(from_core(&Address::from(address)), Ok(address));
        }
    }

    #[test]
    fn addresses_are_tried_until_one_works() {
        let addresses = [1, 2, 3].map(|port| SocketAddr::from(([192, 0, 2, 1], port)));
        let only = |good| {
            move |address: SocketAddr| match address.port() {
                port if port == good => Ok(port),
                port => Err(io::Error::from_raw_os_error(port.into())),
            }
        };
        assert_eq!(try_each(&addresses[..], only(2)).unwrap(), 2);
        assert_eq!(try_each(&addresses[..], only(4)).unwrap_err().raw_os_error(), Some(3));
        let none = try_each(&addresses[..0], only(1));
        assert_eq!(none.unwrap_err().kind(), io::ErrorKind::InvalidInput);
    }
}
