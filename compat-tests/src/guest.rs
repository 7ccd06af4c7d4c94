//! A throw-away QEMU guest. It reads the host's files, and has no route to any network.

use crate::arch::{ARCH, Arch};
use crate::node::PATIENCE;
use crate::{Kind, Node, Skip, build, host, paths};
use anyhow::{Context, Result, ensure};
use std::os::fd::OwnedFd;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, io, thread};
use tempfile::TempDir;

/// With random addresses, QEMU would translate every library anew for each process.
const KERNEL_OPTIONS: &str =
    "loglevel=5 oops=panic panic=-1 mitigations=off no_timer_check tsc=reliable norandmaps";

/// Begins the lines that show how far the console has got.
const MARK: &str = "end of case ";

/// A network card's number, and its end of the cable.
pub struct Card(pub u8, pub UnixStream);

pub struct Guest {
    directory: TempDir,
    console_seen: usize,
    marks: usize,
}

impl Guest {
    /// Starts the boot, without waiting for it.
    pub fn power_on(kind: Kind, card: Option<Card>) -> Result<(Self, Node)> {
        let Arch { board, serial, .. } = *ARCH;
        let program = emulator()?;
        let (kernel, initrd) = prepare(kind)?;
        let directory = tempfile::tempdir()?;
        symlink(kernel.join("root/lib/modules"), directory.path().join("modules"))?;
        symlink(build::agent()?, directory.path().join("agent"))?;
        let mut shares = vec![share("host", "/"), share("boot", ".")];
        if ARCH.is_foreign() {
            symlink(build::foreign_root()?, directory.path().join("foreign"))?;
            shares.push(share("foreign", "foreign/"));
        }

        // Emulation, not KVM: /dev/kvm can be present and still fail to run a guest.
        let processor = match kind {
            Kind::InstructionClock => "-smp 1 -accel tcg -icount shift=0,sleep=off",
            _ => "-smp 2 -accel tcg,thread=multi",
        };
        let options = format!(
            "{board} {processor} -m 4096 -nodefaults -nic none -display none -no-reboot \
             -serial file:console -device virtio-serial-pci -chardev stdio,id=agent,signal=off \
             -device virtserialport,chardev=agent {}",
            shares.join(" "),
        );
        let mut qemu = Command::new(program);
        qemu.current_dir(directory.path())
            .args(options.split_whitespace())
            .arg("-kernel")
            .arg(kernel.join("vmlinuz"))
            .arg("-initrd")
            .arg(initrd)
            .arg("-append")
            .arg(format!("console={serial} {KERNEL_OPTIONS}"))
            .stderr(fs::File::create(directory.path().join("qemu"))?);
        let cable = card.map(|Card(number, cable)| {
            let cable = OwnedFd::from(cable);
            let descriptor = std::os::fd::AsRawFd::as_raw_fd(&cable);
            qemu.arg("-netdev").arg(format!("socket,id=cable,fd={descriptor}"));
            qemu.arg("-device");
            qemu.arg(format!(
                "virtio-net-pci,netdev=cable,romfile=,mac=52:54:00:00:00:{number:02x}"
            ));
            (cable, descriptor)
        });
        let inherited = cable.as_ref().map(|&(_, descriptor)| descriptor);
        // SAFETY: the closure makes system calls only, with no pointer.
        unsafe {
            qemu.pre_exec(move || {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                match inherited.map(|descriptor| libc::fcntl(descriptor, libc::F_SETFD, 0)) {
                    Some(-1) => Err(io::Error::last_os_error()),
                    _ => Ok(()),
                }
            });
        }
        let node = Node::connect(&mut qemu)?;
        Ok((Self { directory, console_seen: 0, marks: 0 }, node))
    }

    /// Waits until the console has all that the kernel has logged. This fails if the console's
    /// level hides warnings.
    pub fn flush_console(&mut self, node: &mut Node) -> Result<()> {
        self.marks += 1;
        let mark = format!("{MARK}{}.", self.marks);
        node.mark_kernel_log(mark.clone())?;
        let deadline = Instant::now() + PATIENCE;
        while !String::from_utf8_lossy(&self.unseen_lines()).contains(&mark) {
            ensure!(Instant::now() < deadline, "the kernel's warnings do not reach its console");
            thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// The lines that the kernel has printed since the last call: warnings and worse.
    pub fn console(&mut self) -> Vec<String> {
        let unseen = self.unseen_lines();
        self.console_seen += unseen.len();
        let text = String::from_utf8_lossy(&unseen);
        text.lines().filter(|line| !line.contains(MARK)).map(str::to_owned).collect()
    }

    /// Whole lines only, so that no word is cut in two.
    fn unseen_lines(&self) -> Vec<u8> {
        let console = self.read("console");
        let end = console.iter().rposition(|&byte| byte == b'\n').map_or(0, |newline| newline + 1);
        console.get(self.console_seen..end).unwrap_or_default().to_vec()
    }

    pub fn emulator_messages(&self) -> String {
        String::from_utf8_lossy(&self.read("qemu")).into_owned()
    }

    fn read(&self, file: &str) -> Vec<u8> {
        fs::read(self.directory.path().join(file)).unwrap_or_default()
    }
}

fn share(tag: &str, path: &str) -> String {
    format!(
        "-virtfs local,mount_tag={tag},path={path},security_model=none,multidevs=remap,readonly=on"
    )
}

fn script(name: &str) -> Command {
    let mut command = Command::new(paths::source("guest").join(name));
    command.env("DEBIAN_ARCH", ARCH.debian_name);
    command
}

/// The machine's own QEMU, or else one in the cache.
fn emulator() -> Result<PathBuf> {
    let program = format!("qemu-system-{}", ARCH.name);
    if paths::is_installed(&program) {
        return Ok(program.into());
    }
    let directory = paths::guest_cache("qemu");
    host::run(script("fetch-qemu.sh").arg(ARCH.emulator_package).arg(&directory))
        .map_err(|error| Skip::unless_ci(format!("no guest: {error:#}")))?;
    Ok(directory.join("usr/bin").join(program))
}

/// Returns the kernel's directory. Several threads may ask at once.
pub fn fetch_kernel(kind: Kind) -> Result<PathBuf> {
    let (suite, extra) = match kind {
        Kind::Oldest => ("bullseye", ""),
        Kind::Iwarp => ("bookworm", "siw"),
        Kind::Latest => ("trixie-backports", ""),
        _ => ("trixie", ""),
    };
    let kernel = paths::guest_cache(&format!("linux-{suite}"));

    host::run(script("fetch-kernel.sh").arg(suite).arg(&kernel).arg(extra))
        .map_err(|error| Skip::unless_ci(format!("no guest: {error:#}")))?;
    Ok(kernel)
}

/// The kernel's directory and the initial RAM disk, fetched and made if need be.
fn prepare(kind: Kind) -> Result<(PathBuf, PathBuf)> {
    let kernel = fetch_kernel(kind)?;
    let initrd = paths::target(&format!("compat/initrd-{}", kind.name()));
    let root = if ARCH.is_foreign() { build::foreign_root()? } else { "/".into() };
    let mut make = script("make-initrd.sh");
    host::run(make.arg(&kernel).arg(&initrd).arg(root.join("bin/busybox")))
        .context("no initial RAM disk")?;
    Ok((kernel, initrd))
}
