//! Starts processes for the harness: as a guest's first process, or as a child on the host.

mod launch;
mod watch;

use crate::protocol::{self, Command, Event, Request, Status};
use anyhow::Result;
use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::{env, fs, io, process, ptr, thread};

pub(crate) const FLAG: &str = "--agent";

/// Process groups whose leader is not yet reaped, so that their ids cannot have been reused.
static GROUPS: Mutex<Option<HashMap<usize, u32>>> = Mutex::new(None);

/// Serves the harness and exits, if this process was started to be an agent.
pub fn serve_if_agent() {
    if env::args_os().nth(1).is_some_and(|argument| argument == FLAG) {
        if let Err(error) = serve() {
            eprintln!("agent: {error:#}");
        }
        process::exit(0);
    }
}

fn serve() -> Result<()> {
    // SAFETY: takes no pointer.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) };
    let mut scratch = tempfile::tempdir_in("/dev/shm")?;
    report(Event::Ready);
    for request in protocol::receive(io::stdin().lock()) {
        match request {
            Request::Start(process, command) => start(process, *command, scratch.path()),
            Request::Signal(process, signal) => with_groups(|groups| {
                if let Some(&group) = groups.get(&process) {
                    kill(-group.cast_signed(), signal);
                }
            }),
            Request::Sweep => {
                end_children()?;
                scratch = tempfile::tempdir_in("/dev/shm")?;
                report(Event::Ready);
            }
            Request::MarkKernelLog(mark) => {
                fs::write("/sys/kernel/debug/clear_warn_once", "1")?;
                fs::write("/dev/kmsg", format!("<{}>{mark}\n", libc::LOG_WARNING))?;
            }
        }
    }
    end_children()
}

fn start(process: usize, command: Command, scratch: &Path) {
    let record = scratch.join(format!(".loaded-{process}"));
    match launch::launch(&command, scratch, &record) {
        Ok(child) => {
            let pid = child.id();
            with_groups(|groups| groups.insert(process, pid));
            report(Event::Started { process, pid });
            thread::spawn(move || {
                let status = watch::until_exit(process, child)
                    .unwrap_or_else(|error| Status::NotStarted(error.to_string()));
                let loaded = watch::loaded(&record, &command);
                report(Event::Ended { process, status, loaded });
            });
        }
        Err(error) => {
            let status = Status::NotStarted(error.to_string());
            report(Event::Ended { process, status, loaded: Vec::new() });
        }
    }
}

fn with_groups<T>(action: impl FnOnce(&mut HashMap<usize, u32>) -> T) -> T {
    action(GROUPS.lock().unwrap().get_or_insert_default())
}

fn report(event: Event) {
    // If the harness has gone, the request loop ends too.
    let _ = protocol::send(io::stdout().lock(), &event);
}

fn kill(target: i32, signal: i32) {
    // SAFETY: takes no pointer.
    unsafe { libc::kill(target, signal) };
}

/// A daemon that left its process group becomes our child when its parent dies.
fn end_children() -> Result<()> {
    let parent_line = format!("\nPPid:\t{}\n", process::id());
    // SAFETY: the status pointer may be null.
    let reap = |pid, flags| unsafe { libc::waitpid(pid, ptr::null_mut(), flags) };
    while reap(-1, libc::WNOHANG) >= 0 {
        for entry in fs::read_dir("/proc")?.flatten() {
            let status = || fs::read_to_string(entry.path().join("status"));
            if let Ok(pid) = entry.file_name().to_string_lossy().parse()
                && status().is_ok_and(|status| status.contains(&parent_line))
            {
                kill(pid, libc::SIGKILL);
                reap(pid, 0);
            }
        }
    }
    Ok(())
}
