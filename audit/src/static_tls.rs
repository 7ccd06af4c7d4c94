//! Making room for the libraries' thread-local storage.
//!
//! Under an audit module, glibc sizes static TLS before it has seen the program's libraries, and then
//! refuses jemalloc or a sanitizer's runtime. Only a tunable gives more room. So a process that needs
//! more starts again with that, before any of its own code has run.

use std::ffi::{CStr, c_char, c_int};
use std::io::Write;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};

use crate::elf;
use crate::path::Path;

const TUNABLE: &str = "glibc.rtld.optional_static_tls=";
/// glibc has room for so much beyond the tunable.
const ALWAYS_THERE: u64 = 1024;
/// For the libraries that are still to come, and for `dlopen`.
const MARGIN: u64 = 1024;

static ARGUMENTS: AtomicPtr<*const c_char> = AtomicPtr::new(ptr::null_mut());
static NEEDED: AtomicU64 = AtomicU64::new(0);
static HAS_LIBRARIES: AtomicBool = AtomicBool::new(false);
static HAS_STARTED: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static KEEP_ARGUMENTS: extern "C" fn(c_int, *mut *const c_char) = keep_arguments;

extern "C" fn keep_arguments(_: c_int, arguments: *mut *const c_char) {
    ARGUMENTS.store(arguments, Relaxed);
}

/// The loader has finished with the libraries that the program starts with, or with an audit module.
pub fn note_consistent() {
    HAS_STARTED.store(HAS_LIBRARIES.load(Relaxed), Relaxed);
}

/// It does not return if the process starts again.
pub fn note_library(name: &[u8]) -> Option<()> {
    HAS_LIBRARIES.store(true, Relaxed);
    let size = elf::tls_size(&Path::new(name).filter(|_| !HAS_STARTED.load(Relaxed))?)?;
    let needed = NEEDED.fetch_add(size, Relaxed).saturating_add(size);
    // SAFETY: the result is null or a C string.
    let tunables =
        unsafe { libc::getenv(c"GLIBC_TUNABLES".as_ptr()).as_ref().map(|it| CStr::from_ptr(it)) };
    let tunables = tunables.unwrap_or_default().to_bytes();
    if needed <= ALWAYS_THERE.saturating_add(granted(tunables).unwrap_or(0)) {
        return None;
    }
    // Of two values the later counts.
    let (mut value, mut addition) = (Path::new(tunables)?, [0; 64]);
    let separator = if tunables.is_empty() { "" } else { ":" };
    write!(&mut addition[..], "{separator}{TUNABLE}{}", needed.saturating_add(MARGIN)).ok()?;
    value.push(CStr::from_bytes_until_nul(&addition).ok()?.to_bytes())?;
    start_again(value.as_c_str())
}

fn granted(tunables: &[u8]) -> Option<u64> {
    let value =
        tunables.rsplit(|&byte| byte == b':').find_map(|it| it.strip_prefix(TUNABLE.as_bytes()))?;
    str::from_utf8(value).ok()?.parse().ok()
}

fn identity(file: &CStr) -> Option<(libc::dev_t, libc::ino_t)> {
    let mut status = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: a success fills the struct.
    let status = unsafe {
        (libc::stat(file.as_ptr(), status.as_mut_ptr()) == 0).then(|| status.assume_init())
    };
    status.map(|it| (it.st_dev, it.st_ino))
}

/// By the name that it was started by, which is what `ps` shows.
fn start_again(tunables: &CStr) -> Option<()> {
    let arguments = ptr::NonNull::new(ARGUMENTS.load(Relaxed))?.as_ptr();
    // SAFETY: the kernel gave both the name and the arguments, which end with a null.
    unsafe {
        let file = CStr::from_ptr((libc::getauxval(libc::AT_EXECFN) as *const c_char).as_ref()?);
        let is_script = identity(file)? != identity(c"/proc/self/exe")?;
        // The kernel has put a script's interpreter before it, perhaps with an option.
        let mut given =
            (0..).map_while(|at| (*arguments.add(at)).as_ref().map(|it| CStr::from_ptr(it)));
        let skipped = if is_script { given.position(|it| it == file)? } else { 0 };
        if libc::setenv(c"GLIBC_TUNABLES".as_ptr(), tunables.as_ptr(), 1) == 0 {
            libc::execv(file.as_ptr(), arguments.add(skipped));
        }
    }
    None
}
