//! The settings of the host's own adapter.

use crate::Node;
use anyhow::{Context, Result};
use std::{env, fs};

/// Set to an address of the adapter, this turns the guests off.
pub const ADDRESS: &str = "COMPAT_SERVER_ADDR";

pub fn address() -> Option<String> {
    setting(ADDRESS)
}

fn setting(name: &str) -> Option<String> {
    Some(env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty())
}

/// Takes what the user set, and works out the rest from the address.
pub(crate) fn describe(node: &mut Node) -> Result<()> {
    let address = address().with_context(|| format!("{ADDRESS} is not set"))?;
    let netdev = match setting("COMPAT_NETDEV") {
        Some(netdev) => netdev,
        None => {
            let listing = node.query(["ip", "-oneline", "address", "show", "to", &address])?;
            let netdev = listing.split_whitespace().nth(1);
            netdev
                .with_context(|| format!("no interface here has the address {address}"))?
                .to_owned()
        }
    };
    let device = match setting("COMPAT_DEVICE") {
        Some(device) => device,
        None => device_of(node, &netdev)?,
    };
    let address6 = setting("COMPAT_SERVER_ADDR6");
    let settings = [
        ("COMPAT_CLIENT_ADDR", setting("COMPAT_CLIENT_ADDR").or(Some(address.clone()))),
        ("COMPAT_CLIENT_ADDR6", setting("COMPAT_CLIENT_ADDR6").or(address6.clone())),
        ("COMPAT_SERVER_ADDR6", address6),
        ("COMPAT_NETDEV", Some(netdev)),
        ("COMPAT_DEVICE", Some(device)),
        (ADDRESS, Some(address)),
    ];
    let present = settings.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    node.settings.extend(present);
    Ok(())
}

/// An IPv4 address of an RDMA interface that has a carrier, if the node has one.
pub fn discover(node: &mut Node) -> Result<Option<String>> {
    if fs::metadata("/dev/infiniband/rdma_cm").is_err() {
        return Ok(None);
    }
    // "eth0  UP  192.0.2.1/24"
    for line in node.query(["ip", "-4", "-brief", "address", "show", "up"])?.lines() {
        if let [netdev, "UP" | "UNKNOWN", address, ..] =
            line.split_whitespace().collect::<Vec<_>>()[..]
            && device_of(node, netdev).is_ok()
        {
            return Ok(address.split('/').next().map(str::to_owned));
        }
    }
    Ok(None)
}

fn device_of(node: &mut Node, netdev: &str) -> Result<String> {
    // "link rxe0/1 state ACTIVE physical_state LINK_UP netdev eth0"
    let links = node.query(["rdma", "link", "show"])?;
    let ethernet =
        links.lines().find(|line| line.trim_end().ends_with(&format!(" netdev {netdev}")));
    let ethernet = ethernet.and_then(|line| line.split([' ', '/']).nth(1)).map(str::to_owned);
    // An IPoIB interface is not listed there, but shares its adapter's parent in sysfs.
    let infiniband = || {
        let mut devices =
            fs::read_dir(format!("/sys/class/net/{netdev}/device/infiniband")).ok()?;
        devices.next()?.ok()?.file_name().into_string().ok()
    };
    ethernet
        .or_else(infiniband)
        .with_context(|| format!("{netdev} has no RDMA device; if it does, set COMPAT_DEVICE"))
}
