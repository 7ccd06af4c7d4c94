//! Serving other hosts' doctors.

use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use abi::Errno;

use super::report::Report;
use super::transfer::{self, Exchange, Fault, SLOTS};
use crate::probe::{Probe, finding};

/// Each has a thread and 512 KiB of pinned memory. More are rejected.
const MAX_CLIENTS: usize = 8;

/// Returns only after a failure.
pub fn serve(report: &mut Report, address: SocketAddr, limit: Duration) {
    if address.port() == 0 {
        return report.fail("listen", "the address has no port; write it as ADDRESS:PORT");
    }
    let mut listener = match Probe::new().and_then(|mut it| it.listen(address).map(|()| it)) {
        Ok(listener) => listener,
        Err(failure) => return report.fail("listen", finding(&failure)),
    };
    report.ok(
        "listen",
        format!(
            "listening at {address}; run \"rdmacm doctor HOST:{}\" on another host",
            address.port()
        ),
    );
    report.flush();

    let (clients, report) = (&AtomicUsize::new(0), &Mutex::new(report));
    let say = &|add: &dyn Fn(&mut Report)| {
        if let Ok(mut report) = report.lock() {
            add(&mut report);
            report.flush();
        }
    };
    std::thread::scope(|threads| {
        loop {
            let client = match listener.next_request() {
                Ok(Some(client)) if clients.load(Ordering::Relaxed) < MAX_CLIENTS => client,
                Ok(_) => continue,
                Err(failure) if failure.errno() == Errno::EINTR => continue,
                Err(failure) => return say(&|report| report.fail("listen", finding(&failure))),
            };
            clients.fetch_add(1, Ordering::Relaxed);
            threads.spawn(move || {
                let peer =
                    client.route().destination().map(|it| it.to_string()).unwrap_or_default();
                match serve_one(client, limit) {
                    Ok(bytes) => say(&|it| it.ok("client", format!("{peer} sent {bytes} bytes"))),
                    Err(words) => say(&|it| it.warn("client", format!("{peer}: {words}"))),
                }
                clients.fetch_sub(1, Ordering::Relaxed);
            });
        }
    });
}

fn serve_one(mut client: Probe, limit: Duration) -> Result<u64, String> {
    let (path, own) = transfer::mtus(client.route()).unwrap_or_default();
    let greeting = transfer::greeting(own);
    if path > own {
        let _ = client.reject(&greeting);
        return Err(format!(
            "its MTU is {path}, and ours {own}; give both interfaces the same MTU"
        ));
    }
    let mut bytes = 0;
    let echo = || -> Result<(), Fault> {
        client.make_queues(SLOTS as u32)?;
        let mut exchange = Exchange::new(client, limit)?;
        (0..SLOTS).try_for_each(|slot| exchange.post_receive(slot))?;
        exchange.probe.accept(&greeting, limit)?;
        exchange.echo(&mut bytes)
    };
    match echo() {
        Ok(()) | Err(Fault::Disconnected) => Ok(bytes),
        Err(fault) => Err(fault.words()),
    }
}
