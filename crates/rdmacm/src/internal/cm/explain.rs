//! Diagnosing a failure on this machine, and logging it.

use std::cell::OnceCell;
use std::ffi::CStr;
use std::fmt::Display;

use abi::Errno;
use abi::cma::RDMA_PS_TCP;
use abi::verbs::IBV_QPT_RC;
use os::log::{self, Text, investigate, warning};
use os::{fd, net, status};
use proto::address::Address;

use super::channel::Channel;
use super::kernel::KernelId;
use crate::internal::diagnose::{self, Diagnosis, Failure, Host};

/// `None` if the errno is all that is known. It may make a few dozen system calls, but waits for
/// no peer.
pub fn diagnosis(failure: &Failure) -> Option<Diagnosis> {
    failure.problem()?;
    Errno::preserving(|| diagnose::diagnose(failure, &ThisHost::default()))
}

pub fn is_in_network_namespace() -> bool {
    diagnose::is_in_network_namespace(&ThisHost::default())
}

fn count(failure: &Failure) {
    if let Some(name) = failure.name().filter(|_| !log::expects_failures()) {
        status::count_failure(name, failure.errno());
    }
}

/// Counts a failure of `subject`, and logs its diagnosis if warnings are on.
pub fn warn(subject: impl Display, failure: &Failure) {
    count(failure);
    investigate(|| {
        if let Some(diagnosis) = diagnosis(failure) {
            warning!("{subject}: {diagnosis}");
        }
    });
}

/// As [`warn`], for a failure that is no id's.
pub fn warn_alone(failure: &Failure) {
    count(failure);
    investigate(|| {
        if let Some(diagnosis) = diagnosis(failure) {
            warning!("{diagnosis}");
        }
    });
}

/// As [`warn`], for a failure that is passed on.
pub fn logged(subject: impl Display, failure: Failure) -> Failure {
    warn(subject, &failure);
    failure
}

/// As [`warn_alone`], for a failure that is passed on.
pub fn logged_alone(failure: Failure) -> Failure {
    warn_alone(&failure);
    failure
}

#[derive(Default)]
struct ThisHost {
    probe_channel: OnceCell<Option<Channel>>,
}

impl Host for ThisHost {
    fn addresses(&self, visit: &mut dyn FnMut(Text<'_>, &Address)) {
        let _ = net::for_each_interface(visit);
    }

    /// The kernel knows best, so the address is bound for a moment.
    fn has_device(&self, address: &Address) -> bool {
        let Some(channel) = self.probe_channel.get_or_init(|| Channel::open().ok()) else {
            return false;
        };
        KernelId::create(channel.fd(), 0, RDMA_PS_TCP, IBV_QPT_RC).is_ok_and(|probe| {
            let is_bound = probe.bind(address).is_ok();
            let _ = probe.destroy();
            is_bound
        })
    }

    fn source_for(&self, peer: &Address) -> Option<Address> {
        net::source_for(peer).ok()
    }

    fn has_file(&self, pattern: &CStr) -> bool {
        fd::any_matches(pattern)
    }

    fn locked_memory_limit(&self) -> Option<u64> {
        os::host::locked_memory_limit().map(|bytes| bytes as _)
    }
}
