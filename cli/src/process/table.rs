//! Reading a status table, which its process may have filled with anything.

use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use proto::status::{Bytes, Header, LIMIT, MAGIC, NAME, Record};
use zerocopy::FromBytes;

/// So many records are read at once.
const BATCH: usize = 1024;

pub struct Table {
    file: File,
    /// Where the table lies in the file.
    start: u64,
    length: u64,
    inode: u64,
}

pub fn text_of<const N: usize>(bytes: &Bytes<N>) -> String {
    String::from_utf8_lossy(&Vec::from_iter(bytes.load().take_while(|&byte| byte != 0))).into()
}

fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

impl Table {
    /// Whether a link in `/proc` says that it leads to one.
    pub fn is_name(target: &str) -> bool {
        let name = target.strip_prefix("/memfd:").and_then(|it| it.strip_suffix(" (deleted)"));
        name.is_some_and(|name| name.as_bytes() == NAME.to_bytes())
    }

    /// The link may lead to anything by now, and opening a device or a FIFO would have effects.
    pub fn open(link: PathBuf) -> Option<Self> {
        let place = File::options().read(true).custom_flags(libc::O_PATH).open(link).ok()?;
        let is_in_memory = fstatfs(&place).ok()?.filesystem_type() == TMPFS_MAGIC;
        let status =
            is_in_memory.then(|| place.metadata().ok()).flatten().filter(|it| it.is_file())?;
        // A lease on the file must not hold us up.
        let file =
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path_of(&place)).ok()?;
        // Only a memfd can have this seal.
        let is_sealed = fcntl(&file, FcntlArg::F_GET_SEALS).ok()? & libc::F_SEAL_SHRINK != 0;
        is_sealed.then(|| Self { file, start: 0, length: status.len(), inode: status.ino() })
    }

    /// From a line of `maps`. That needs root, or the right to attach a debugger.
    pub fn from_mapping(directory: &Path, line: &str) -> Option<Self> {
        let [range, _, _, _, inode, name] = *Vec::from_iter(line.splitn(6, ' ')) else {
            return None;
        };
        let (start, end) = range.split_once('-').filter(|_| Self::is_name(name.trim_start()))?;
        Self::open(directory.join("map_files").join(range)).or_else(|| {
            let start = u64::from_str_radix(start, 16).ok()?;
            let length = u64::from_str_radix(end, 16).ok()?.checked_sub(start)?;
            let file = File::open(directory.join("mem")).ok()?;
            Some(Self { file, start, length, inode: inode.parse().ok()? })
        })
    }

    pub fn inode(&self) -> u64 {
        self.inode
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    fn read(&self, offset: usize, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.file.read_exact_at(&mut bytes, self.start + offset as u64).ok().map(|()| bytes)
    }

    /// `None` if it is no table of a layout that we know.
    pub fn header(&self) -> Option<Header> {
        let header = Header::read_from_bytes(&self.read(0, size_of::<Header>())?).ok()?;
        (header.magic.load(Relaxed) == MAGIC).then_some(header)
    }

    pub fn pid(&self) -> Option<u32> {
        self.header().map(|header| header.pid.load(Relaxed))
    }

    /// Those in use. Each is read twice, and left out if it became another's meanwhile.
    pub fn records(&self, header: &Header) -> impl Iterator<Item = Record> {
        const SIZE: usize = size_of::<Record>();
        const NAMES: usize = offset_of!(Record, state);
        let room =
            (self.length.min(LIMIT as u64) as usize).saturating_sub(size_of::<Header>()) / SIZE;
        let count = (header.records.load(Relaxed) as usize).min(room);
        (0..count).step_by(BATCH).flat_map(move |first| {
            let length = (count - first).min(BATCH) * SIZE;
            let read = || self.read(size_of::<Header>() + first * SIZE, length).unwrap_or_default();
            let (before, after) = (read(), read());
            let pairs = before.chunks(SIZE).zip(after.chunks(SIZE));
            let steady = pairs.filter(|(a, b)| a[..NAMES] == b[..NAMES] && a[NAMES] != 0);
            Vec::from_iter(steady.filter_map(|(_, bytes)| Record::read_from_bytes(bytes).ok()))
        })
    }

    pub fn set_log_level(&self, level: u8) -> io::Result<()> {
        let file =
            File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path_of(&self.file))?;
        file.write_all_at(&[level + 1], self.start + offset_of!(Header, log_cutoff) as u64)
    }
}
