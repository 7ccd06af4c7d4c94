use super::launch::check;
use super::{kill, report, with_groups};
use crate::protocol::{Command, Event, Loaded, Status};
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Child;

/// One of a process's outputs, passed on in whole lines so that no character is cut in two.
struct Output {
    pipe: Option<File>,
    is_stderr: bool,
    unsent: Vec<u8>,
}

impl Output {
    fn new(pipe: Option<impl Into<OwnedFd>>, is_stderr: bool) -> Self {
        let pipe = pipe.map(|pipe| File::from(pipe.into()));
        Self { pipe, is_stderr, unsent: Vec::new() }
    }

    fn descriptor(&self) -> i32 {
        self.pipe.as_ref().map_or(-1, File::as_raw_fd)
    }

    fn forward(&mut self, process: usize) -> io::Result<()> {
        let mut chunk = [0; 65536];
        let count = self.pipe.as_ref().map_or(Ok(0), |mut pipe| pipe.read(&mut chunk))?;
        if count == 0 {
            self.pipe = None;
        }
        self.unsent.extend_from_slice(&chunk[..count]);
        if let Some(newline) = self.unsent.iter().rposition(|&byte| byte == b'\n') {
            self.send(process, newline + 1);
        }
        Ok(())
    }

    fn send(&mut self, process: usize, length: usize) {
        if length > 0 {
            let text = String::from_utf8_lossy(self.unsent.drain(..length).as_slice()).into_owned();
            report(Event::Output { process, is_stderr: self.is_stderr, text });
        }
    }
}

/// Forwards the child's output until it exits, then ends the rest of its process group.
pub fn until_exit(process: usize, mut child: Child) -> io::Result<Status> {
    // SAFETY: takes no pointer.
    let pidfd = unsafe { libc::syscall(libc::SYS_pidfd_open, child.id(), 0) } as i32;
    check(pidfd)?;
    // SAFETY: the descriptor is new, and ours alone.
    let pidfd = unsafe { OwnedFd::from_raw_fd(pidfd) };
    let mut outputs =
        [Output::new(child.stdout.take(), false), Output::new(child.stderr.take(), true)];

    // A daemon may keep the pipes open for ever, so after the exit only what is there is read.
    let mut exited = false;
    loop {
        let mut watched = [outputs[0].descriptor(), outputs[1].descriptor(), pidfd.as_raw_fd()]
            .map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        // SAFETY: the array has three entries.
        check(unsafe { libc::poll(watched.as_mut_ptr(), 3, -1) })?;
        let [stdout, stderr, exit] = watched.map(|entry| entry.revents != 0);
        for (output, ready) in outputs.iter_mut().zip([stdout, stderr]) {
            if ready {
                output.forward(process)?;
            }
        }
        if exited && !stdout && !stderr {
            break;
        }
        if exit && !exited {
            exited = true;
            kill(-child.id().cast_signed(), libc::SIGKILL);
        }
    }
    for output in &mut outputs {
        output.send(process, output.unsent.len());
    }

    with_groups(|groups| groups.remove(&process));
    let status = child.wait()?;
    Ok(status.code().map_or(Status::Killed(status.signal().unwrap_or(0)), Status::Exited))
}

/// Reads what `c/witness.c` recorded.
pub fn loaded(record: &Path, command: &Command) -> Vec<Loaded> {
    let expected: Vec<String> = [&command.librdmacm, &command.libibverbs, &command.librspreload]
        .into_iter()
        .filter_map(|path| fs::metadata(path.as_ref()?).ok())
        .map(|file| format!("{} {} ", file.dev(), file.ino()))
        .collect();
    let mut loaded = Vec::new();
    for line in fs::read_to_string(record).unwrap_or_default().lines() {
        let library = Loaded {
            path: line.splitn(3, ' ').last().unwrap_or_default().to_owned(),
            expected: expected.iter().any(|identity| line.starts_with(identity)),
        };
        if !loaded.contains(&library) {
            loaded.push(library);
        }
    }
    loaded
}
