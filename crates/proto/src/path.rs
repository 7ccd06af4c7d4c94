//! Path records: the packed form of the wire, and the form that programs read.

use zerocopy::FromZeros;

use abi::sa::*;

/// The only kind of path that the kernel installs.
pub const CONNECTION_PATH: u32 =
    IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;

/// The selector that says a value is exact, rather than a bound.
const EXACTLY: u8 = 2;
/// The bits of a packed value that lie below its selector.
const VALUE: u8 = 0x3F;

pub fn flow_label(path: &ibv_path_record) -> u32 {
    u32::from_be(path.flowlabel_hoplimit) >> 8
}

pub fn unpack(data: &ibv_path_data) -> ibv_sa_path_rec {
    let path = &data.path;
    ibv_sa_path_rec {
        dgid: path.dgid,
        sgid: path.sgid,
        dlid: path.dlid,
        slid: path.slid,
        raw_traffic: 0,
        flow_label: flow_label(path).to_be(),
        hop_limit: u32::from_be(path.flowlabel_hoplimit) as u8,
        traffic_class: path.tclass,
        reversible: (path.reversible_numpath >> 7).into(),
        numb_path: 1,
        pkey: path.pkey,
        sl: u16::from_be(path.qosclass_sl) as u8 & 0xF,
        mtu_selector: EXACTLY,
        mtu: path.mtu & VALUE,
        rate_selector: EXACTLY,
        rate: path.rate & VALUE,
        packet_life_time_selector: EXACTLY,
        packet_life_time: path.packetlifetime & VALUE,
        // Programs find the path's flags here.
        preference: data.flags as u8,
    }
}

/// What to ask the subnet administrator for a connection with a type of service, which the kernel
/// gives as the QoS class. `pkey` and `service_id` are in network order.
pub fn wanted([sgid, dgid]: [[u8; 16]; 2], pkey: u16, service_id: u64, tos: u8) -> ibv_path_record {
    const ONE_REVERSIBLE: u8 = 0x80 | 1;
    ibv_path_record {
        service_id,
        sgid: zerocopy::transmute!(sgid),
        dgid: zerocopy::transmute!(dgid),
        reversible_numpath: ONE_REVERSIBLE,
        pkey,
        qosclass_sl: (u16::from(tos) << 4).to_be(),
        ..FromZeros::new_zeroed()
    }
}

/// The path among `paths` that the kernel would install, if a connection can use it.
pub fn usable(paths: &[ibv_path_data], sgid: [u8; 16], dgid: [u8; 16]) -> Option<ibv_path_data> {
    let data = paths.iter().find(|data| data.flags == CONNECTION_PATH)?;
    let known_mtu = (1..=5).contains(&(data.path.mtu & VALUE));
    (known_mtu && data.path.sgid.raw == sgid && data.path.dgid.raw == dgid).then_some(*data)
}

/// The size that one of `IBV_MTU_*` stands for, or 0.
pub fn mtu_bytes(code: u32) -> u16 {
    if (1..=5).contains(&code) { 128 << code } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample() -> ibv_path_data {
        let mut data = ibv_path_data { flags: 0x2b, ..FromZeros::new_zeroed() };
        data.path.sgid.raw = [1; 16];
        data.path.dgid.raw = [2; 16];
        data.path.flowlabel_hoplimit = 0x0123_4540_u32.to_be();
        data.path.qosclass_sl = 0x0123_u16.to_be();
        data.path.reversible_numpath = 0x80;
        data.path.mtu = 0x85;
        data
    }

    #[test]
    fn packed_members_come_apart() {
        let path = unpack(&sample());
        assert_eq!((u32::from_be(path.flow_label), path.hop_limit), (0x12345, 64));
        assert_eq!((path.sl, path.mtu, path.reversible, path.preference), (3, 5, 1, 0x2b));
    }

    #[test]
    fn only_a_whole_path_between_our_ends_is_usable() {
        let is_usable = |change: fn(&mut ibv_path_data)| {
            let mut data = sample();
            change(&mut data);
            usable(&[data], [1; 16], [2; 16]).is_some()
        };
        assert!(is_usable(|_| {}));
        assert!(!is_usable(|data| data.flags = 3));
        assert!(!is_usable(|data| data.path.mtu = 0x80));
        assert!(!is_usable(|data| data.path.sgid.raw[0] = 9));
        assert!(!is_usable(|data| data.path.dgid.raw[0] = 9));
    }
}
