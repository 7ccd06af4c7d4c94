//! State that a forked child starts afresh.
//!
//! A child cannot use its parent's channels or contexts, and threads that did not follow it may
//! have held their locks. So it abandons them.

use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use once_cell::race::OnceRef;

use super::primitives::AtomicPtr;
use super::sync::{Guard, Mutex};
use super::{heap, signal};
use abi::Result;

static GENERATION: AtomicU32 = AtomicU32::new(0);
static ON_CHILD: OnceRef<'static, fn()> = OnceRef::new();

/// `fork` takes it for writing.
struct ForkLock(UnsafeCell<libc::pthread_rwlock_t>);

// SAFETY: the lock is made to be shared.
unsafe impl Sync for ForkLock {}

static FORK_LOCK: ForkLock = ForkLock(UnsafeCell::new(libc::PTHREAD_RWLOCK_INITIALIZER));

thread_local! {
    /// How many forks this thread is in. A signal handler may fork in the middle of one.
    static FORKS: Cell<u32> = const { Cell::new(0) };
}

/// How many forks lie between this process and the one that first used the library.
pub fn generation() -> u32 {
    GENERATION.load(Ordering::Relaxed)
}

/// Delays `fork` while `call` runs, for calls under which another library takes a global lock.
pub fn with_fork_blocked<R>(call: impl FnOnce() -> R) -> R {
    struct ReadGuard;

    impl Drop for ReadGuard {
        fn drop(&mut self) {
            // SAFETY: this thread holds the lock.
            unsafe { libc::pthread_rwlock_unlock(FORK_LOCK.0.get()) };
        }
    }

    // SAFETY: the lock is initialised.
    let lock = || unsafe { libc::pthread_rwlock_rdlock(FORK_LOCK.0.get()) == 0 };
    // A handler that forked here would wait for its own thread, and one that jumped out would
    // leave the lock held.
    signal::with_blocked(&signal::FAULTS, || {
        let _guard = (FORKS.get() == 0 && lock()).then(|| ReadGuard);
        call()
    })
}

/// Has each child call `forget`. Only the first call counts.
pub(crate) fn on_child(forget: &'static fn()) {
    let _ = ON_CHILD.set(forget);
}

/// Makes each [`PerProcess`] start afresh. `fork` does so itself, but `_Fork` runs no handlers.
///
/// # Safety
/// The process has just been forked, and has no other thread.
pub unsafe extern "C" fn enter_child() {
    // SAFETY: no other thread could be using the lock.
    unsafe { FORK_LOCK.0.get().write(libc::PTHREAD_RWLOCK_INITIALIZER) };
    FORKS.set(0);
    GENERATION.fetch_add(1, Ordering::Relaxed);
    ON_CHILD.get().inspect(|forget| forget());
}

/// A fork runs no handler that is registered after it has begun, so first use would be too late.
#[cfg(not(miri))]
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = watch;

/// Registers the handlers, for a constructor that may run before ours.
pub extern "C" fn watch() {
    unsafe extern "C" fn before() {
        if FORKS.replace(FORKS.get() + 1) == 0 {
            // SAFETY: the lock is initialised.
            unsafe { libc::pthread_rwlock_wrlock(FORK_LOCK.0.get()) };
        }
    }
    unsafe extern "C" fn in_parent() {
        if FORKS.get() == 1 {
            // SAFETY: `before` took it on this thread.
            unsafe { libc::pthread_rwlock_unlock(FORK_LOCK.0.get()) };
        }
        FORKS.set(FORKS.get().saturating_sub(1));
    }
    extern "C" fn register() {
        // SAFETY: the block is freed once, and the handlers are never unloaded.
        unsafe {
            // A fork waits for calls that allocate, so it must lock the allocator after that.
            // Handlers run last to first, and an allocator registers its own on first use.
            libc::free(std::hint::black_box(libc::malloc(1)));
            libc::pthread_atfork(Some(before), Some(in_parent), Some(enter_child));
        }
    }

    // Unlike std's Once, libc's survives a fork in the middle.
    static mut ONCE: libc::pthread_once_t = libc::PTHREAD_ONCE_INIT;
    // SAFETY: only pthread_once touches the flag.
    unsafe { libc::pthread_once(&raw mut ONCE, register) };
}

struct Stamped<T> {
    generation: u32,
    /// The parent process's value. The link also keeps a leak checker from reporting it.
    abandoned: AtomicPtr<Self>,
    value: T,
}

/// A `T` for each process, made on first use and never freed: other threads run during exit.
pub struct PerProcess<T> {
    current: AtomicPtr<Stamped<T>>,
    /// Makes it `Send` and `Sync` only if `T` is.
    owns: PhantomData<T>,
}

impl<T: Send + Sync> Default for PerProcess<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T: Send + Sync> PerProcess<T> {
    pub const fn new() -> Self {
        Self { current: AtomicPtr::new(ptr::null_mut()), owns: PhantomData }
    }

    /// The value, if this process has made it.
    #[inline]
    pub fn existing(&self) -> Option<&T> {
        // SAFETY: what is stored here is never freed.
        let stamped = unsafe { self.current.load(Ordering::Acquire).as_ref() }?;
        (stamped.generation == generation()).then_some(&stamped.value)
    }

    /// The values as this process's ancestors left them. Their locks may be held for ever.
    #[inline]
    pub fn inherited(&self) -> impl Iterator<Item = &T> {
        let load = |link: &AtomicPtr<Stamped<T>>| {
            // SAFETY: what is stored here is never freed.
            unsafe { link.load(Ordering::Acquire).as_ref() }
        };
        std::iter::successors(load(&self.current), move |stamped| load(&stamped.abandoned))
            .filter(|stamped| stamped.generation != generation())
            .map(|stamped| &stamped.value)
    }

    /// Threads that race to be first each run `make`, and all but one drop the result.
    pub fn get_or_make(&self, make: impl Fn() -> Result<T>) -> Result<&T> {
        loop {
            let seen = self.current.load(Ordering::Acquire);
            if let Some(value) = self.existing() {
                return Ok(value);
            }
            watch();
            let abandoned = AtomicPtr::new(seen);
            let fresh =
                heap::boxed(Stamped { generation: generation(), abandoned, value: make()? })?;
            let fresh = Box::into_raw(fresh);
            let swap =
                self.current.compare_exchange(seen, fresh, Ordering::AcqRel, Ordering::Acquire);
            if swap.is_err() {
                // SAFETY: no other thread has seen it.
                drop(unsafe { Box::from_raw(fresh) });
            }
        }
    }
}

impl<T: Default + Send> PerProcess<Mutex<T>> {
    pub fn lock(&self) -> Result<Guard<'_, T>> {
        self.get_or_make(|| Ok(Mutex::default())).map(Mutex::lock)
    }
}
