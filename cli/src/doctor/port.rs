//! The checks of a device's ports.

use std::net::{IpAddr, Ipv6Addr};

use proto::path::mtu_bytes;
use rdmacm::internal::cm::device;

use super::report::Report;
use crate::sysfs::{DEVICES, entries, read};

/// Where the connection manager's defaults are, if configfs is mounted and someone has set them.
const DEFAULTS: &str = "/sys/kernel/config/rdma_cm";
/// The counters that mean lost or refused packets, as InfiniBand, mlx5, bnxt_re and Soft-RoCE name them.
const ERRORS: &[&str] = &[
    "symbol_error",
    "link_error_recovery",
    "link_downed",
    "port_rcv_errors",
    "port_rcv_remote_physical_errors",
    "port_xmit_discards",
    "local_link_integrity_errors",
    "excessive_buffer_overrun_errors",
    "port_xmit_constraint_errors",
    "port_rcv_constraint_errors",
    "out_of_buffer",
    "out_of_sequence",
    "packet_seq_err",
    "implied_nak_seq_err",
    "local_ack_timeout_err",
    "rnr_nak_retry_err",
    "rx_icrc_encapsulated",
    "to_retransmits",
    "seq_err_naks_rcvd",
    "max_retry_exceeded",
    "rx_roce_discards",
    "rx_roce_errors",
    "out_of_seq_request",
    "rcvd_seq_err",
    "retry_exceeded_err",
    "retry_rnr_exceeded_err",
    "send_err",
];

pub struct Port {
    device: String,
    number: u8,
}

pub fn all(devices: &[String]) -> Vec<Port> {
    let ports_of = |device: &String| {
        let (device, numbers) = (device.clone(), entries(format!("{DEVICES}/{device}/ports")));
        numbers
            .into_iter()
            .filter_map(move |it| Some(Port { device: device.clone(), number: it.parse().ok()? }))
    };
    devices.iter().flat_map(ports_of).collect()
}

pub fn states(report: &mut Report, ports: &[Port]) {
    for port in ports {
        let finding = format!("{} ({}) is {}", port.name(), port.read("link_layer"), port.state());
        let remedy = match port.state().as_str() {
            "ACTIVE" => {
                report.ok("ports", finding);
                continue;
            }
            "INIT" | "ARMED" => "start a subnet manager, such as opensm",
            _ => "check the cable, and bring its interface up",
        };
        report.lacks(ports.iter().any(Port::is_active), "ports", format!("{finding}; {remedy}"));
    }
}

impl Port {
    fn name(&self) -> String {
        format!("{}/{}", self.device, self.number)
    }

    fn path(&self, file: &str) -> String {
        format!("{DEVICES}/{}/ports/{}/{file}", self.device, self.number)
    }

    fn read(&self, file: &str) -> String {
        read(self.path(file))
    }

    /// The file reads like "4: ACTIVE".
    fn state(&self) -> String {
        self.read("state").rsplit(' ').next().unwrap_or_default().into()
    }

    pub fn is_active(&self) -> bool {
        self.state() == "ACTIVE"
    }

    fn is_roce(&self) -> bool {
        let is_iwarp = read(format!("{DEVICES}/{}/node_type", self.device)).ends_with("RNIC");
        self.read("link_layer") == "Ethernet" && !is_iwarp
    }

    fn default(&self, name: &str) -> String {
        read(format!("{DEFAULTS}/{}/ports/{}/{name}", self.device, self.number))
    }

    /// `addresses` are the host's, each with its port.
    pub fn examine(&self, report: &mut Report, addresses: &[(IpAddr, String)]) {
        self.mtu(report);
        if self.is_roce() {
            for (address, _) in addresses.iter().filter(|(_, port)| *port == self.name()) {
                self.gid(report, *address);
            }
            self.type_of_service(report);
        }
        self.counters(report);
    }

    fn mtu(&self, report: &mut Report) {
        let devices = device::all(|_| {}).unwrap_or_default();
        let device = devices.iter().find(|it| it.name().to_string() == self.device);
        let Some(Ok(port)) = device.map(|it| it.context().query_port(self.number)) else {
            return report.warn("mtu", format!("{} does not say", self.name()));
        };
        let (mtu, interface) = (mtu_bytes(port.active_mtu), self.read("gid_attrs/ndevs/0"));
        let mut finding = format!("{} sends {mtu} bytes in a packet", self.name());
        if let Ok(frame) = read(format!("/sys/class/net/{interface}/mtu")).parse::<u32>() {
            finding += &format!(", and {interface} has an MTU of {frame}");
        }
        match mtu {
            ..1024 => {
                report.warn("mtu", format!("{finding}; raise that, alike on every host and switch"))
            }
            _ => report.ok("mtu", finding),
        }
    }

    fn gid(&self, report: &mut Report, address: IpAddr) {
        let is_its = |index: &String| {
            self.read(&format!("gids/{index}"))
                .parse()
                .is_ok_and(|gid: Ipv6Addr| gid.to_canonical() == address)
        };
        // The types read "IB/RoCE v1" and "RoCE v2".
        let typed = |index: String| {
            let is_v2 = self.read(&format!("gid_attrs/types/{index}")).ends_with('2');
            (index, if is_v2 { 2 } else { 1 })
        };
        let gids = Vec::from_iter(entries(self.path("gids")).into_iter().filter(is_its).map(typed));
        let chosen = match self.default("default_roce_mode") {
            mode if mode.is_empty() => gids.iter().max_by_key(|(_, version)| *version),
            mode => gids.iter().find(|(_, version)| mode.ends_with('2') == (*version == 2)),
        };
        match chosen {
            Some((index, 2)) => report.ok("gid", format!("{address} has GID index {index}, with RoCE v2")),
            Some((index, _)) => report.warn(
                "gid",
                format!("{address} has GID index {index}, with RoCE v1, which crosses no router and reaches no v2 peer; set default_roce_mode in {DEFAULTS}"),
            ),
            None => report.warn(
                "gid",
                format!("{} shows no GID of its default RoCE version for {address}; its table may be full", self.name()),
            ),
        }
    }

    fn type_of_service(&self, report: &mut Report) {
        let tos: u8 = self.default("default_roce_tos").parse().unwrap_or(0);
        let mut finding =
            format!("{} has the default type of service {tos} (DSCP {})", self.name(), tos / 4);
        if let Some(rules) =
            os::settings::value(proto::settings::RDMACM_TOS, |it| it.escape_ascii().to_string())
        {
            finding += &format!(", and RDMACM_TOS is {rules}");
        }
        report.ok("tos", finding);
    }

    fn counters(&self, report: &mut Report) {
        let count = |name: &&'static str| {
            let read = |directory| self.read(&format!("{directory}/{name}")).parse::<u64>().ok();
            Some((*name, read("counters").or_else(|| read("hw_counters"))?))
        };
        let counts = Vec::from_iter(ERRORS.iter().filter_map(count));
        let errors = counts
            .iter()
            .filter(|(_, count)| *count > 0)
            .map(|(name, count)| format!("{name} {count}"));
        match (self.name(), Vec::from_iter(errors).join(", ")) {
            (name, _) if counts.is_empty() => report.ok("counters", format!("{name} has none that we know")),
            (name, errors) if errors.is_empty() => report.ok("counters", format!("{name} has counted no error")),
            (name, errors) => report.warn(
                "counters",
                format!("{name} has counted {errors}; if they rise, check the cables, the MTUs and the switches' flow control"),
            ),
        }
    }
}
