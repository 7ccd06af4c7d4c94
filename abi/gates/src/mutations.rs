//! Proof that each gate fails: it runs on copies that have one fault each, and must name it.

use crate::gates::GATES;
use crate::tree::LIBRARY;
use crate::{REPOSITORY, Test, faults, test};
use anyhow::{Result, ensure};

const CMA: &str = "abi/include/rdma/rdma_cma.h";
const UCMA: &str = "abi/include/rdma/rdma_cma_abi.h";
const UCM: &str = "abi/include/rdma/ib_user_cm.h";
const VERBS: &str = "abi/include/rdma/rdma_verbs.h";
const RSOCKET: &str = "abi/include/rdma/rsocket.h";
const EXT: &str = "abi/include/rdma/rdma_cma_ext.h";

/// A name; a file, a text in it and its replacement; and the gates with what each must report.
type Mutation = (&'static str, [&'static str; 3], &'static [(&'static str, &'static str)]);

#[rustfmt::skip]
const MUTATIONS: &[Mutation] = &[
    ("rust_member_moved",
     ["src/abi/cma.rs", "pub srq: u8,", "pub _gap: u8, pub srq: u8,"],
     &[("rust::headers", "rdma_conn_param.srq: offset 15, size 1 | offset 14"),
       ("rust::upstream65", "rdma_conn_param.srq: offset 15, size 1 | offset 14")]),
    ("rust_constant_missing",
     ["src/abi/cma.rs", "pub const RAI_SA:", "pub const RAI_XY:"],
     &[("rust::headers", "RAI_SA: absent | 16"), ("rust::headers", "RAI_XY: 16 | absent")]),
    ("rust_prototype",
     ["src/ffi/connection.rs", "backlog: c_int", "backlog: u8"],
     &[("rust::headers", "rdma_listen(): fn(*rdma_cm_id, u8)")]),
    ("rust_verbs_table",
     ["src/abi/verbs.rs", "_before_poll_cq: [*const c_void; 11]", "_before: [*const c_void; 10]"],
     &[("rust::headers", "ibv_context_ops.poll_cq: offset 80"),
       ("rust::upstream65", "verbs_context.create_qp_ex: ")]),
    ("rust_command",
     ["src/abi/ucma.rs", "pub ps: u16,", "pub ps: u8, pub _gap: u8,"],
     &[("rust::linux_6_12", "ucma_abi_create_id.ps: offset 24, size 1"),
       ("rust::linux_latest", "ucma_abi_create_id.ps: offset 24, size 1")]),
    ("rust_ucm",
     ["src/abi/ucm.rs", "pub reserved: [__u8; 3],", "pub reserved: [__u8; 2],"],
     &[("rust::linux_ucm", "ib_ucm_private_data.reserved: offset 13, size 2"),
       ("generated::ucm_header", "reserved[2]")]),
    ("header_member_in_padding",
     [CMA, "uint8_t port_num;", "uint8_t port_num, spare;"],
     &[("headers::upstream65", "rdma_cm_id.spare: offset 349, size 1 | absent"),
       ("rust::headers", "rdma_cm_id.spare: absent"),
       ("generated::lp64", "rdma_cm_id.spare")]),
    ("header_alignment",
     [CMA, "struct rdma_ib_addr {", "struct __attribute__((packed, aligned(4))) rdma_ib_addr {"],
     &[("headers::upstream65", "rdma_ib_addr: align 4 | align 8")]),
    ("header_wrong_on_32_bits_only",
     [CMA, "uint64_t arg; ", "unsigned long arg; "],
     &[("headers::upstream65_i386", "rdma_cm_event.param.arg: offset 16, size 4"),
       ("generated::i386", "rdma_cm_event.param.arg")]),
    ("header_qualifier",
     [RSOCKET, "rwrite(int fd, const void", "rwrite(int fd, void"],
     &[("headers::upstream65", "rwrite: long (int, void *")]),
    ("header_include",
     [VERBS, "#include <assert.h>", ""],
     &[("headers::upstream65", "rdma/rdma_verbs.h <assert.h>: absent")]),
    ("header_command",
     [UCMA, "UCMA_CMD_LISTEN = 7", "UCMA_CMD_LISTEN = 6"],
     &[("headers::linux_6_12", "UCMA_CMD_LISTEN: 6 | 7"),
       ("headers::linux_latest", "UCMA_CMD_LISTEN: 6 | 7")]),
    ("header_ucm",
     [UCM, "__u16 reserved_pkey;", "__u8 reserved_pkey;"],
     &[("headers::linux_ucm", "ib_ucm_sidr_req.len: offset 33"),
       ("headers::linux_ucm_i386", "ib_ucm_sidr_req.len: offset 33")]),
    ("header_not_c99", [CMA, "__extension__ union", "union"], &[("headers::c99", "rdma_cma.h")]),
    ("header_not_extern_c", [RSOCKET, "extern \"C\"", "extern \"C++\""], &[("headers::cxx", "rsocket")]),
    ("inline_function",
     [EXT, "if (!id->route.num_paths)", "if (1)"],
     &[("inline::headers", "extensions_fall_back")]),
    ("soname",
     [LIBRARY, "librdmacm.so.1\0", "librdmacm.so.2\0"],
     &[("library::upstream65", "soname: librdmacm.so.2")]),
    ("export",
     [LIBRARY, "rdma_notify\0", "rdma_notice\0"],
     &[("library::upstream65", "rdma_notify@@RDMACM_1.0: absent"),
       ("library::upstream65", "rdma_notice@@RDMACM_1.0: FUNC")]),
    ("version",
     [LIBRARY, "RDMACM_1.3\0", "RDMACM_1.9\0"],
     &[("library::upstream65", "rdma_reject_ece@@RDMACM_1.3: absent"),
       ("library::upstream65", "RDMACM_1.4 node: after RDMACM_1.9")]),
    ("dependency",
     [LIBRARY, "libibverbs.so.1\0", "libnl-3.so.200\0\0"],
     &[("library::dependencies", "needs libnl-3.so.200")]),
    ("import_upwards",
     ["src/abi/sa.rs", "use std", "use crate::{abi::cma, sys::log}; use super::super::cm; use std"],
     &[("source::layers", "abi/sa.rs imports sys"), ("source::layers", "abi/sa.rs imports cm")]),
    ("unsafe_block",
     ["src/abi/sa.rs", "use std", "fn f() { unsafe {} } use std"],
     &[("source::layers", "abi/sa.rs has unsafe code")]),
    ("unsafe_allowed",
     ["src/lib.rs", "mod proto;", "#[allow(unsafe_code)] mod proto;"],
     &[("source::layers", "allows unsafe code in proto")]),
    ("stale_difference",
     ["abi/differences.txt", "\n\n", "\n[source::layers]\nnothing\n"],
     &[("source::layers", "lists what does not differ: nothing")]),
];

pub fn tests() -> impl Iterator<Item = Test> {
    let tests = MUTATIONS.iter().map(|it| test(format!("notices::{}", it.0), || is_noticed(it)));
    tests.chain([test("notices::with_every_gate".into(), every_gate_has_one)])
}

fn is_noticed((_, [file, from, to], reports): &Mutation) -> Result<()> {
    let directory = tempfile::tempdir()?;
    let tree = REPOSITORY.damaged(directory.path().into(), file, from, to)?;
    for same_gate in reports.chunk_by(|left, right| left.0 == right.0) {
        let found = faults(same_gate[0].0, &tree)?.join("\n");
        for (gate, report) in same_gate {
            ensure!(found.contains(report), "{gate} did not report {report:?}, but:\n{found}");
        }
    }
    Ok(())
}

fn every_gate_has_one() -> Result<()> {
    // That one examines rdma-core's headers, to vouch for the cases of `inline::headers`.
    for (gate, _) in GATES.iter().filter(|(gate, _)| *gate != "inline::upstream65") {
        let mut reports = MUTATIONS.iter().flat_map(|mutation| mutation.2);
        ensure!(reports.any(|report| report.0 == *gate), "nothing shows that {gate} can fail");
    }
    Ok(())
}
