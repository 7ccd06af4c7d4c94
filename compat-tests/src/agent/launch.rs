use crate::protocol::Command;
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Child, Stdio};
use std::{fs, io, ptr};

/// Starts the command as the leader of a process group. The witness writes to `record`.
pub fn launch(command: &Command, scratch: &Path, record: &Path) -> io::Result<Child> {
    let (program, arguments) = command.argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    fs::write(record, "")?;
    let mut child = process::Command::new(program);
    child
        .args(arguments)
        .env_clear()
        .envs(&command.env)
        .env("COMPAT_WITNESS", record)
        .current_dir(command.directory.as_deref().unwrap_or(scratch))
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0);

    let private_run = command.private_run;
    let c_path = |path: &Path| CString::new(path.as_os_str().as_bytes());
    let cover = match &command.cover {
        Some((file, covered)) => Some((c_path(file)?, c_path(covered)?)),
        None => None,
    };
    if private_run || cover.is_some() {
        // SAFETY: the closure makes system calls only, and allocates nothing.
        unsafe {
            child.pre_exec(move || {
                check(libc::unshare(libc::CLONE_NEWNS))?;
                mount(c"none", c"/", libc::MS_REC | libc::MS_PRIVATE)?;
                if let Some((file, covered)) = &cover {
                    mount(file, covered, libc::MS_BIND)?;
                }
                if private_run {
                    mount(c"run", c"/run", 0)?;
                }
                Ok(())
            });
        }
    }
    child.spawn()
}

fn mount(source: &CStr, target: &CStr, flags: libc::c_ulong) -> io::Result<()> {
    // The kernel ignores the type when it binds or changes propagation.
    let filesystem = c"tmpfs".as_ptr();
    // SAFETY: the strings are terminated, and the data may be null.
    check(unsafe { libc::mount(source.as_ptr(), target.as_ptr(), filesystem, flags, ptr::null()) })
}

pub fn check(result: i32) -> io::Result<()> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
