//! Memory that the program can read and write between, and during, our calls.
//!
//! It is reached one member at a time and never through `&mut`, so each use sees what is there.

use std::cell::UnsafeCell;

use zerocopy::FromZeros;

/// A C struct, or a member of one.
#[repr(transparent)]
pub struct Exposed<T>(UnsafeCell<T>);

impl<T> Exposed<T> {
    pub fn new(value: T) -> Self {
        Self(UnsafeCell::new(value))
    }

    pub fn zeroed() -> Self
    where
        T: FromZeros,
    {
        Self::new(T::new_zeroed())
    }

    /// # Safety
    /// `pointer` is null or points to a `T` that outlives `'a`.
    pub unsafe fn from_ptr<'a>(pointer: *const T) -> Option<&'a Self> {
        // SAFETY: by the caller, and the wrapper is transparent.
        unsafe { pointer.cast::<Self>().as_ref() }
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0.get()
    }

    pub fn get(&self) -> T
    where
        T: Copy,
    {
        // SAFETY: no reference to the contents is ever made.
        unsafe { self.as_ptr().read() }
    }

    pub fn set(&self, value: T)
    where
        T: Copy,
    {
        // SAFETY: as in `get`.
        unsafe { self.as_ptr().write(value) }
    }

    /// # Safety
    /// `project` returns a member of the struct that it is given.
    pub unsafe fn member<M>(&self, project: impl FnOnce(*mut T) -> *mut M) -> &Exposed<M> {
        // SAFETY: by the caller, and the wrapper is transparent.
        unsafe { &*project(self.as_ptr()).cast() }
    }
}

impl<T> Exposed<*mut T> {
    /// `None` for a null pointer.
    pub fn pointer(&self) -> Option<*mut T> {
        Some(self.get()).filter(|pointer| !pointer.is_null())
    }

    /// Leaves null in its place.
    pub fn take(&self) -> *mut T {
        let pointer = self.get();
        self.set(std::ptr::null_mut());
        pointer
    }
}

/// Views one member of an exposed struct. No other member is touched, so the struct may be shorter
/// than ours, as from a program that was built on older headers.
macro_rules! member {
    ($whole:expr, $($name:ident).+) => {{
        let whole = &$whole;
        #[allow(unused_unsafe)]
        // SAFETY: the closure gives the address of a member, and reads nothing.
        let member = unsafe { whole.member(|whole| &raw mut (*whole).$($name).+) };
        member
    }};
}
pub(crate) use member;
