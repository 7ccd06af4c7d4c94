//! Memory that the program can read and write between, and during, our calls.
//!
//! It is reached one member at a time and never through `&mut`, so each use sees what is there.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use zerocopy::FromZeros;

use abi::Result;
use abi::cma::rdma_event_channel;
use os::fd::Fd;
use os::heap;

/// A C struct, or a member of one.
#[repr(transparent)]
pub struct Exposed<T>(UnsafeCell<T>);

// SAFETY: the C API makes the program order its accesses with ours, and our locks order our own.
unsafe impl<T> Send for Exposed<T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Exposed<T> {}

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
}

impl<T: Copy> Exposed<T> {
    pub fn get(&self) -> T {
        // SAFETY: no reference to the contents is ever made.
        unsafe { self.as_ptr().read() }
    }

    pub fn set(&self, value: T) {
        // SAFETY: as in `get`.
        unsafe { self.as_ptr().write(value) }
    }
}

/// Gives `Exposed<$c>` a method for each listed member, checked against the member's type.
macro_rules! members {
    ($c:ty { $($name:ident: $view:ty = $($member:ident).+,)+ }) => {
        impl $crate::memory::Exposed<$c> {
            $(pub fn $name(&self) -> &$view {
                // SAFETY: the member lies within `self`, and the view is transparent over it.
                unsafe {
                    let member: *mut <$view as $crate::memory::View>::Of =
                        &raw mut (*self.as_ptr()).$($member).+;
                    &*member.cast()
                }
            })+
        }
    };
}
pub(crate) use members;

/// A transparent wrapper for a member whose C type is `Of`.
pub trait View {
    type Of;
}

impl<T> View for Exposed<T> {
    type Of = T;
}

impl<T> View for Slot<T> {
    type Of = *mut T;
}

/// A C object that someone keeps alive for us: an [`Owned`], or the program by the API's rules.
#[repr(transparent)]
pub struct Handle<T>(NonNull<T>);

// SAFETY: libibverbs' objects and our channels may be used from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: likewise.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Handle<T> {
    /// # Safety
    /// `pointer` is null or points to a `T` that lives while the handle is used.
    pub unsafe fn new(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(Self)
    }

    pub fn as_ptr(self) -> *mut T {
        self.0.as_ptr()
    }

    pub fn view(&self) -> &Exposed<T> {
        // SAFETY: the object is alive, and the wrapper is transparent.
        unsafe { self.0.cast().as_ref() }
    }
}

/// A C object with a destructor.
pub trait Resource {
    /// A failure leaves the object as it was, and is logged.
    ///
    /// # Safety
    /// The object is alive, and is not used again.
    unsafe fn destroy(object: *mut Self) -> Result<()>;
}

/// A C object that is destroyed with this value.
pub struct Owned<T: Resource>(Handle<T>);

impl<T: Resource> Owned<T> {
    /// # Safety
    /// `pointer` is null or points to a live `T` that nothing else will destroy.
    pub unsafe fn new(pointer: *mut T) -> Option<Self> {
        NonNull::new(pointer).map(|pointer| Self(Handle(pointer)))
    }

    pub fn handle(&self) -> Handle<T> {
        self.0
    }

    /// Leaves the object to the program.
    pub fn release(self) -> Handle<T> {
        ManuallyDrop::new(self).0
    }
}

impl<T: Resource> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: this is its only owner.
        let _ = unsafe { T::destroy(self.0.as_ptr()) };
    }
}

/// A pointer member that holds null or a live object, whoever wrote it.
#[repr(transparent)]
pub struct Slot<T>(Exposed<*mut T>);

impl<T> Slot<T> {
    pub fn get(&self) -> Option<Handle<T>> {
        NonNull::new(self.0.get()).map(Handle)
    }

    pub fn set(&self, object: Option<Handle<T>>) {
        self.0.set(object.map_or(ptr::null_mut(), Handle::as_ptr));
    }
}

impl<T: Resource> Slot<T> {
    pub fn put(&self, object: Owned<T>) {
        self.set(Some(object.release()));
    }

    /// Empties a member whose object the API tells us to destroy.
    pub fn take(&self) -> Option<Owned<T>> {
        let object = self.get().map(Owned);
        self.set(None);
        object
    }
}

/// A pointer that the program gave us to hand back, and that we never follow.
#[derive(Clone, Copy, Default)]
pub struct Cookie(pub usize);

impl Cookie {
    pub fn new(pointer: *mut c_void) -> Self {
        Self(pointer.expose_provenance())
    }

    pub fn as_ptr(self) -> *mut c_void {
        ptr::with_exposed_provenance_mut(self.0)
    }
}

members!(rdma_event_channel { fd: Exposed<i32> = fd, });

impl Owned<rdma_event_channel> {
    pub fn around(fd: Fd) -> Result<Self> {
        let channel = heap::boxed(rdma_event_channel { fd: fd.raw() })?;
        fd.into_raw();
        Ok(Self(Handle(Box::leak(channel).into())))
    }
}

impl Resource for rdma_event_channel {
    unsafe fn destroy(channel: *mut Self) -> Result<()> {
        // SAFETY: every channel comes from `around`.
        unsafe { libc::close(Box::from_raw(channel).fd) };
        Ok(())
    }
}
