//! The address handle by which a datagram reaches a peer's QP.

use abi::verbs::*;
use abi::{Errno, Result};
use verbs::AddressHandle;

use crate::internal::socket::reactor::SharedId;

pub struct Path {
    handle: AddressHandle,
    mtu: usize,
}

impl Path {
    /// From an id that has a route. On RoCE it can wait for the neighbour.
    pub fn new(resolved: &SharedId) -> Result<Self> {
        let device = resolved.device().ok_or(Errno::ENODEV)?;
        let (port_num, [source_gid, _], path) =
            resolved.with_route(|it| (it.port(), it.gids(), it.paths().first().copied()));
        let path = path.ok_or(Errno::EHOSTUNREACH)?;
        let port = device.context().query_port(port_num)?;
        let is_ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
        let wanted = SourceGid {
            gid: source_gid,
            // The kernel gives a RoCE v1 path, which cannot be routed, a hop limit of 1.
            roce_version: is_ethernet.then_some(if path.hop_limit > 1 {
                IBV_GID_TYPE_ROCE_V2
            } else {
                IBV_GID_TYPE_ROCE_V1
            }),
            interface: resolved
                .source()
                .and_then(|it| it.as_ipv6())
                .map_or(0, |it| it.sin6_scope_id),
        };
        let indices = (0..=u8::MAX).take_while(|&index| i32::from(index) < port.gid_tbl_len);
        let table = indices.filter_map(|index| {
            Some((index, device.context().query_gid_entry(port_num, index).ok()?))
        });
        let attr = ibv_ah_attr {
            grh: ibv_global_route {
                dgid: path.dgid,
                flow_label: u32::from_be(path.flow_label),
                sgid_index: wanted.index_in(table).ok_or(Errno::EADDRNOTAVAIL)?,
                hop_limit: path.hop_limit.max(1),
                traffic_class: path.traffic_class,
            },
            // RoCE has no other address than the routing header.
            is_global: (is_ethernet || path.hop_limit > 1).into(),
            dlid: if is_ethernet { 0 } else { u16::from_be(path.dlid) },
            sl: path.sl,
            src_path_bits: (u16::from_be(path.slid) & ((1 << (port.lmc & 7)) - 1)) as u8,
            static_rate: path.rate,
            port_num,
        };
        let mtu = 128 << u32::from(path.mtu).min(port.active_mtu).min(5);
        Ok(Self { handle: AddressHandle::new(&device.pd()?, attr)?, mtu })
    }

    pub fn handle(&self) -> &AddressHandle {
        &self.handle
    }

    pub fn mtu(&self) -> usize {
        self.mtu
    }
}

struct SourceGid {
    gid: [u8; 16],
    /// None on InfiniBand.
    roce_version: Option<u32>,
    /// Zero unless the address is link-local, and so may be on several.
    interface: u32,
}

impl SourceGid {
    /// A port has the same GID once for each RoCE version and interface, in any order.
    fn index_in(&self, table: impl Iterator<Item = (u8, ibv_gid_entry)>) -> Option<u8> {
        let mut same = table.filter(|(_, entry)| entry.gid.raw == self.gid).peekable();
        let Some(version) = self.roce_version else { return same.next().map(|(index, _)| index) };
        // An old libibverbs names no version or interface. Then only a sole entry is safe.
        if let Some((index, _)) = same.next_if(|(_, entry)| entry.ndev_ifindex == 0) {
            return same.next().is_none().then_some(index);
        }
        let fits = |entry: &ibv_gid_entry| {
            entry.gid_type == version && [0, entry.ndev_ifindex].contains(&self.interface)
        };
        same.find(|(_, entry)| fits(entry)).map(|(index, _)| index)
    }
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    const V1: u32 = IBV_GID_TYPE_ROCE_V1;
    const V2: u32 = IBV_GID_TYPE_ROCE_V2;

    /// Each row is an index, the GID's bytes, a type and an interface.
    fn find(table: &[(u8, u8, u32, u32)], roce_version: Option<u32>, interface: u32) -> Option<u8> {
        let entries = table.iter().map(|&(index, gid, gid_type, ndev_ifindex)| {
            let mut entry = ibv_gid_entry { gid_type, ndev_ifindex, ..FromZeros::new_zeroed() };
            entry.gid.raw = [gid; 16];
            (index, entry)
        });
        SourceGid { gid: [7; 16], roce_version, interface }.index_in(entries)
    }

    #[test]
    fn the_version_and_the_interface_choose_among_twins() {
        let table = [(0, 1, V2, 2), (2, 7, V2, 3), (3, 7, V1, 3), (9, 7, V1, 4), (40, 7, V2, 4)];
        assert_eq!(find(&table, Some(V2), 0), Some(2));
        assert_eq!(find(&table, Some(V1), 0), Some(3));
        assert_eq!(find(&table, Some(V2), 4), Some(40));
        assert_eq!(find(&table, Some(V2), 5), None);
    }

    #[test]
    fn entries_without_a_type_are_not_guessed_between() {
        assert_eq!(find(&[(0, 1, 0, 0), (5, 7, 0, 0)], Some(V2), 0), Some(5));
        assert_eq!(find(&[(4, 7, 0, 0), (5, 7, 0, 0)], Some(V2), 0), None);
        assert_eq!(find(&[(4, 7, 0, 0), (5, 7, 0, 0)], None, 0), Some(4));
    }
}
