//! `librspreload.so`: unmodified TCP programs over rsockets. `docs/preload.md` is its manual.
//!
//! Every descriptor that the program holds is a real one of the kernel's. A lock-free table
//! ([`slots`]) says which of them have an RDMA side, and a call on any other goes straight to
//! libc. All else changes under one lock ([`state`]). Whatever an rsocket cannot do, such as
//! being used by another process, is done by turning the connection into a [`relay`].

#[allow(unsafe_code)]
mod exports;

mod anchor;
mod broker;
mod config;
mod connecting;
mod connection;
mod descriptors;
mod ending;
mod keeper;
mod listener;
mod options;
mod polling;
mod relay;
mod rendezvous;
mod restrictions;
mod set_wait;
mod sets;
mod sharing;
mod sleeping;
mod slots;
mod startup;
mod state;
mod transfer;

#[allow(unsafe_code)]
mod os;
