//! What a shared library's file says to the loader.

use std::ffi::CStr;
use std::fs::File;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;

use crate::path::Path;

#[cfg(target_pointer_width = "32")]
use libc::{Elf32_Ehdr as Header, Elf32_Phdr as Segment};
#[cfg(target_pointer_width = "64")]
use libc::{Elf64_Ehdr as Header, Elf64_Phdr as Segment};

const DT_NULL: usize = 0;
const DT_STRTAB: usize = 5;
const DT_RPATH: usize = 15;
const DT_RUNPATH: usize = 29;
/// Spack's lists are long, but not so long as this.
const LIST_LIMIT: usize = 1 << 20;

unsafe extern "C" {
    /// The linker puts it at this module's own header.
    safe static __ehdr_start: Header;
}

pub struct SearchPath {
    pub directories: Text,
    /// It is a `RUNPATH`, which comes after `LD_LIBRARY_PATH`.
    pub yields_to_environment: bool,
}

/// It has a NUL.
pub struct Text(Vec<u8>);

impl Text {
    pub fn to_bytes(&self) -> &[u8] {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default().to_bytes()
    }
}

struct Library {
    file: File,
    header: Header,
}

/// # Safety
/// Any bytes are a `T`.
unsafe fn read<T>(file: &File, offset: u64) -> Option<T> {
    let mut bytes = [0; 64];
    let bytes = bytes.get_mut(..size_of::<T>())?;
    // SAFETY: by the caller, and there are enough of them.
    file.read_exact_at(bytes, offset)
        .ok()
        .map(|()| unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

impl Library {
    /// The loader passes over a file for another machine.
    fn open(path: &Path) -> Option<Self> {
        // SAFETY: the path is a C string, the descriptor is new, and a header is all integers.
        let (header, file) = unsafe {
            let fd = libc::open(path.as_c_str().as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC);
            let file = (fd >= 0).then(|| File::from_raw_fd(fd))?;
            (read::<Header>(&file, 0)?, file)
        };
        let kind =
            |it: &Header| (it.e_ident.first_chunk::<{ libc::EI_VERSION }>().copied(), it.e_machine);
        (kind(&header) == kind(&__ehdr_start)).then_some(Self { file, header })
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = Segment> {
        let offsets = (wide(self.header.e_phoff)..u64::MAX).step_by(size_of::<Segment>());
        // SAFETY: a segment's header is all integers.
        let all = offsets.map_while(|at| unsafe { read::<Segment>(&self.file, at) });
        all.take(self.header.e_phnum.into()).filter(move |it| it.p_type == kind)
    }

    /// The value of a tag in the dynamic section.
    fn value(&self, tag: usize) -> Option<u64> {
        let section = self.segments(libc::PT_DYNAMIC).next()?;
        let offsets = (0..wide(section.p_filesz)).step_by(size_of::<[usize; 2]>());
        // SAFETY: an entry is two integers.
        let entry =
            |at| unsafe { read::<[usize; 2]>(&self.file, wide(section.p_offset).checked_add(at)?) };
        let entries = offsets.map_while(entry);
        entries.take_while(|it| it[0] != DT_NULL).find(|it| it[0] == tag).map(|it| it[1] as u64)
    }

    fn text(&self, index: u64) -> Option<Text> {
        let address = self.value(DT_STRTAB)?.checked_add(index)?;
        let (offset, rest) = self.segments(libc::PT_LOAD).find_map(|it| {
            let within = address.checked_sub(wide(it.p_vaddr))?;
            let rest = wide(it.p_filesz).checked_sub(within).filter(|&rest| rest > 0)?;
            Some((wide(it.p_offset).checked_add(within)?, rest))
        })?;
        let (mut bytes, length) = (Vec::new(), rest.min(LIST_LIMIT as u64) as usize);
        bytes.try_reserve_exact(length).ok()?;
        bytes.resize(length, 0);
        self.file.read_exact_at(&mut bytes, offset).ok().map(|()| Text(bytes))
    }
}

fn wide(field: impl Into<u64>) -> u64 {
    field.into()
}

pub fn is_loadable(path: &Path) -> bool {
    Library::open(path).is_some()
}

pub fn search_path(path: &Path) -> Option<SearchPath> {
    let library = Library::open(path)?;
    let runpath = library.value(DT_RUNPATH);
    let directories = library.text(runpath.or_else(|| library.value(DT_RPATH))?)?;
    Some(SearchPath { directories, yields_to_environment: runpath.is_some() })
}

/// How much static TLS it can take.
pub fn tls_size(path: &Path) -> Option<u64> {
    let segment = Library::open(path)?.segments(libc::PT_TLS).next()?;
    wide(segment.p_memsz).checked_add(wide(segment.p_align))
}
