//! Keeps our thread-local variables in static memory.
//!
//! Under `LD_AUDIT` glibc would allocate them at their first use, which may be in a signal handler or
//! within `malloc`. It does not for a library that has one reference of the initial-exec kind.

use std::arch::{asm, global_asm};

global_asm!(
    ".pushsection .tbss.rspreload_tls, \"awT\", %nobits",
    ".globl rspreload_tls; .hidden rspreload_tls; .type rspreload_tls, %tls_object",
    "rspreload_tls: .zero 1",
    ".popsection",
);

/// It acts by being linked in.
pub fn require_static() {
    // SAFETY: this only reads an offset from the loader's table.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("mov {0}, qword ptr [rip + rspreload_tls@GOTTPOFF]", out(reg) _);
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {0}, :gottprel:rspreload_tls",
            "ldr {0}, [{0}, :gottprel_lo12:rspreload_tls]",
            out(reg) _,
        );
    }
}
