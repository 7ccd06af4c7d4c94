//! The names of `<linux/types.h>`, so that generated headers have exactly the kernel's C types.

pub type __u8 = u8;
pub type __u16 = u16;
pub type __u32 = u32;
pub type __u64 = u64;
pub type __be16 = u16;
pub type __be32 = u32;
pub type __be64 = u64;
