//! Where the loader would have found a library.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::ptr;

use crate::elf::{self, SearchPath};
use crate::path::{self, Path};

/// The start of `struct link_map`.
#[repr(C)]
pub struct LinkMap {
    _address: usize,
    name: *const c_char,
}

impl LinkMap {
    pub fn name(&self) -> &[u8] {
        // SAFETY: the loader gives each object a name, which is empty for the program.
        unsafe { CStr::from_ptr(self.name) }.to_bytes()
    }
}

/// `Dl_serinfo`. Its entries and their names follow it.
#[repr(C)]
struct Directories {
    size: usize,
    count: c_uint,
    entries: [Directory; 0],
}

#[repr(C)]
struct Directory {
    name: *const c_char,
    _flags: c_uint,
}

fn within(directory: Path, name: &[u8]) -> Option<Path> {
    directory.join(name).filter(elf::is_loadable)
}

/// The first such file in the directories that the loader searches for this object. Its cache is
/// left out: what is found there is the system's, and so are that file's dependencies.
pub fn along_paths_of(asker: &LinkMap, name: &[u8]) -> Option<Path> {
    let handle = ptr::from_ref(asker).cast_mut().cast::<c_void>();
    let mut sizes = Directories { size: 0, count: 0, entries: [] };
    // SAFETY: a map is its object's handle. The list has the size that the loader asks for.
    unsafe {
        if libc::dlinfo(handle, libc::RTLD_DI_SERINFOSIZE, (&raw mut sizes).cast()) != 0 {
            return None;
        }
        let count = sizes.count as usize;
        let list = ptr::NonNull::new(libc::malloc(sizes.size).cast::<Directories>())?.as_ptr();
        list.write(sizes);
        let is_filled = libc::dlinfo(handle, libc::RTLD_DI_SERINFO, list.cast()) == 0;
        let entries = (&raw const (*list).entries).cast::<Directory>();
        let found = (0..if is_filled { count } else { 0 }).find_map(|at| {
            within(Path::new(CStr::from_ptr((*entries.add(at)).name).to_bytes())?, name)
        });
        libc::free(list.cast());
        found
    }
}

/// The file that the library's own `RPATH` or `RUNPATH` leads to. `None` leaves it to the loader.
pub fn as_dependency_of(library: &Path, name: &[u8]) -> Option<Path> {
    let SearchPath { directories, yields_to_environment } = elf::search_path(library)?;
    let origin = path::directory(library.as_bytes());
    let along = |list: &[u8]| {
        list.split(|&byte| byte == b':').find_map(|entry| within(expand(entry, origin)?, name))
    };
    // SAFETY: the result is null or a C string.
    let environment = unsafe {
        let value = libc::getenv(c"LD_LIBRARY_PATH".as_ptr());
        (yields_to_environment && !value.is_null()).then(|| CStr::from_ptr(value).to_bytes())
    };
    environment
        .filter(|list| !list.is_empty())
        .and_then(along)
        .or_else(|| along(directories.to_bytes()))
}

fn expand(entry: &[u8], origin: &[u8]) -> Option<Path> {
    let rest = entry.strip_prefix(b"$ORIGIN").or_else(|| entry.strip_prefix(b"${ORIGIN}"));
    let mut path = Path::new(if rest.is_some() { origin } else { b"" })?;
    path.push(rest.unwrap_or(entry)).map(|()| path)
}
