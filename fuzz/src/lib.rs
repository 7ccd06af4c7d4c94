//! The library's codecs, compiled again here because it is built only as a C library.

#[path = "../../src/abi/mod.rs"]
pub mod abi;
#[path = "../../src/proto/mod.rs"]
pub mod proto;
