//! What the preload's log says of each connection's transport.

pub struct Change<'a> {
    pub pid: u32,
    /// Such as `from 192.0.2.2:40000`.
    pub peer: &'a str,
    pub is_to_rdma: bool,
}

pub fn changes(log: &str) -> impl Iterator<Item = Change<'_>> {
    log.lines().filter_map(|line| {
        let (pid, rest) = line.split_once("rdmacm[")?.1.split_once(']')?;
        let (peer, transport) = rest.split_once(" info: connection ")?.1.split_once(" uses ")?;
        Some(Change { pid: pid.parse().ok()?, peer, is_to_rdma: transport.starts_with("RDMA") })
    })
}

pub fn moves(log: &str) -> usize {
    changes(log).filter(|change| change.is_to_rdma).count()
}
