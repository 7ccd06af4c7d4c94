//! What the report says of the host and its adapter. A device's name can hold its address, so it is left out.

use std::ffi::CStr;
use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;

use abi::verbs::IBV_TRANSPORT_IWARP;
use os::log::Text;
use proto::path::mtu_bytes;
use zerocopy::IntoBytes;

use crate::probe::{Probe, finding};
use crate::sysfs::{DEVICES, read};

pub type Facts = Vec<(&'static str, String)>;

#[derive(Clone, Copy, PartialEq)]
pub enum Transport {
    InfiniBand,
    Roce,
    Iwarp,
}

pub struct Adapter {
    pub transport: Transport,
    pub facts: Facts,
}

/// The parts that are known.
fn list<const N: usize>(parts: [String; N]) -> String {
    let known = Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty()));
    if known.is_empty() { "unknown".into() } else { known.join(", ") }
}

fn file_name(path: impl AsRef<Path>) -> String {
    path.as_ref().file_name().unwrap_or_default().to_string_lossy().into()
}

impl Adapter {
    /// The error is the cause and its remedy.
    pub fn at(address: IpAddr) -> Result<Self, String> {
        if address.is_unspecified() || address.is_loopback() {
            return Err("give the adapter's own address; \"rdmacm doctor\" lists them".into());
        }
        let mut probe = Probe::new().map_err(|it| finding(&it))?;
        probe.bind(SocketAddr::new(address, 0)).map_err(|it| finding(&it))?;
        let (device, port) =
            (probe.route().device().ok_or("it has no device")?, probe.route().port());
        let (limits, is_iwarp) = (device.limits(), device.transport() == IBV_TRANSPORT_IWARP);
        let directory = Path::new(DEVICES).join(device.name().to_string());
        let of_port = |file: &str| read(directory.join(format!("ports/{port}/{file}")));

        let driver = match (device.is_software(), is_iwarp) {
            (true, true) => "siw".into(),
            (true, false) => "rdma_rxe".into(),
            _ => file_name(fs::read_link(directory.join("device/driver")).unwrap_or_default()),
        };
        let model = format!("vendor {:#x}, part {}", limits.vendor_id, limits.vendor_part_id);
        let (transport, link) = match &*of_port("link_layer") {
            _ if is_iwarp => (Transport::Iwarp, "iWARP"),
            "Ethernet" => (Transport::Roce, "RoCE"),
            _ => (Transport::InfiniBand, "InfiniBand"),
        };
        let mtu =
            device.context().query_port(port).map(|it| format!("MTU {}", mtu_bytes(it.active_mtu)));
        let family = if address.is_ipv4() { "IPv4" } else { "IPv6" };
        let facts = vec![
            (
                "adapter",
                list([read(directory.join("hca_type")), read(directory.join("board_id")), model]),
            ),
            ("driver", list([driver.clone(), read(format!("/sys/module/{driver}/version"))])),
            ("firmware", list([Text::until_nul(limits.fw_ver.as_bytes()).to_string()])),
            (
                "port",
                list([
                    link.into(),
                    of_port("state"),
                    of_port("rate"),
                    mtu.unwrap_or_default(),
                    family.into(),
                ]),
            ),
        ];
        Ok(Self { transport, facts })
    }
}

pub fn of_host() -> Facts {
    let release = read("/etc/os-release");
    let system =
        release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or_default();
    // SAFETY: the result is a string that glibc keeps.
    let glibc = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_string_lossy();
    let maps = read("/proc/self/maps");
    // Its file's name ends with the release, after the number of its newest symbol version.
    let libibverbs =
        maps.lines().find_map(|line| line.split_once("/libibverbs.so.1.")?.1.split_once('.'));
    let libibverbs = libibverbs.map(|(_, release)| format!("rdma-core {release}"));
    let limit = os::host::locked_memory_limit().map(|bytes| format!("{} KiB", bytes / 1024));
    vec![
        ("librdmacm-rs", env!("CARGO_PKG_VERSION").into()),
        ("kernel", list([read("/proc/sys/kernel/osrelease"), std::env::consts::ARCH.into()])),
        (
            "system",
            list([
                system.trim_matches('"').into(),
                format!("glibc {glibc}"),
                libibverbs.unwrap_or_default(),
            ]),
        ),
        ("locked memory", limit.unwrap_or("unlimited".into())),
    ]
}
