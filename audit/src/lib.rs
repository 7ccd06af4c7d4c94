//! `librdmacm_audit.so`: the loader's audit module behind `rdmacm run`. See `rtld-audit(7)`.
//!
//! Whenever a program asks for a librdmacm, it gets the one beside this module. That library's own
//! dependencies are then looked for as those of the one that it has *displaced* would have been. So a
//! program keeps the libibverbs that matches its providers.

#![allow(unsafe_code)]

mod elf;
mod path;
mod search;
mod static_tls;

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::mem::MaybeUninit;
use std::sync::Mutex;

use path::Path;
use search::LinkMap;

/// The oldest version of the interface has all that we use.
const INTERFACE: c_uint = 1;
/// The name is as it was asked for, before any search.
const LA_SER_ORIG: c_uint = 1;
/// The loader has finished adding or removing objects.
const LA_ACT_CONSISTENT: c_uint = 0;

struct State {
    displaced: Option<Path>,
    /// The loader has copied it before it asks again.
    answer: Path,
}

static STATE: Mutex<State> = Mutex::new(State { displaced: None, answer: Path::EMPTY });

#[unsafe(no_mangle)]
extern "C" fn la_version(_: c_uint) -> c_uint {
    INTERFACE
}

#[unsafe(no_mangle)]
extern "C" fn la_objopen(map: &LinkMap, namespace: libc::Lmid_t, _: *mut usize) -> c_uint {
    if namespace == libc::LM_ID_BASE {
        static_tls::note_library(map.name());
    }
    // None of its symbols is to be audited.
    0
}

#[unsafe(no_mangle)]
extern "C" fn la_activity(_: *mut usize, activity: c_uint) {
    if activity == LA_ACT_CONSISTENT {
        static_tls::note_consistent();
    }
}

/// # Safety
/// The loader calls it, with the cookie of the object that asks.
#[unsafe(no_mangle)]
unsafe extern "C" fn la_objsearch(
    name: *const c_char,
    cookie: *const *const LinkMap,
    stage: c_uint,
) -> *const c_char {
    // The loader's lock keeps threads apart. Ours is held only in a child that was forked in here.
    let (LA_SER_ORIG, Ok(mut state)) = (stage, STATE.try_lock()) else { return name };
    // SAFETY: the name is a C string.
    let wanted = unsafe { CStr::from_ptr(name) }.to_bytes();
    // SAFETY: a name without a slash has an object that asks, and its cookie is its map.
    let asker = (!wanted.contains(&b'/')).then(|| unsafe { &**cookie });
    let Some(answer) = redirect(&mut state, wanted, asker) else { return name };
    state.answer = answer;
    state.answer.as_c_str().as_ptr()
}

fn redirect(state: &mut State, wanted: &[u8], asker: Option<&LinkMap>) -> Option<Path> {
    if !is_librdmacm(path::file_name(wanted)) {
        let displaced = state.displaced.as_ref()?;
        let is_ours = asker?.name() == our_library()?.as_bytes();
        return is_ours.then(|| search::as_dependency_of(displaced, wanted))?;
    }
    let displaced = match asker {
        Some(asker) => search::along_paths_of(asker, wanted),
        // A program that tries one path after another is to find what it would have found.
        None => {
            Some(Path::new(wanted).filter(|it| elf::is_loadable(it) || wanted.contains(&b'$'))?)
        }
    };
    state.displaced = displaced;
    our_library()
}

fn is_librdmacm(file: &[u8]) -> bool {
    matches!(file, b"librdmacm.so" | b"librdmacm.so.1") || file.starts_with(b"librdmacm.so.1.")
}

fn our_library() -> Option<Path> {
    let mut module = MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: a success fills the struct, with a name that the loader keeps.
    let file = unsafe {
        let is_found = libc::dladdr(la_version as *const c_void, module.as_mut_ptr()) != 0;
        is_found.then(|| CStr::from_ptr(module.assume_init().dli_fname))?
    };
    Path::new(path::directory(file.to_bytes()))?.join(b"librdmacm.so")
}
