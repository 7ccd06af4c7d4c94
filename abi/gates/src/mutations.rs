//! Proof that each gate fails: it runs on copies that have one fault each, and must name it.

use crate::gates::GATES;
use crate::tree::LIBRARY;
use crate::{REPOSITORY, Test, faults, test};
use anyhow::{Result, ensure};

const SA: &str = "crates/abi/src/sa.rs";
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
     ["crates/abi/src/cma.rs", "pub srq: u8,", "pub _gap: u8, pub srq: u8,"],
     &[("rust::headers", "rdma_conn_param.srq: offset 15, size 1 | offset 14"),
       ("rust::upstream65", "rdma_conn_param.srq: offset 15, size 1 | offset 14")]),
    ("rust_constant_missing",
     ["crates/abi/src/cma.rs", "pub const RAI_SA:", "pub const RAI_XY:"],
     &[("rust::headers", "RAI_SA: absent | 16"), ("rust::headers", "RAI_XY: 16 | absent")]),
    ("rust_prototype",
     ["src/ffi/connection.rs", "backlog: c_int", "backlog: u8"],
     &[("rust::headers", "rdma_listen(): fn(*rdma_cm_id, u8)")]),
    ("rust_import",
     ["crates/verbs/src/bindings.rs", "fn ibv_fork_init() -> c_int", "fn ibv_fork_init() -> u8"],
     &[("rust::headers", "ibv_fork_init(): fn() -> u8")]),
    ("rust_verbs_table",
     ["crates/abi/src/verbs.rs", "_before_poll_cq: [*const c_void; 11]", "_before: [*const c_void; 10]"],
     &[("rust::headers", "ibv_context_ops.poll_cq: offset 80"),
       ("rust::upstream65", "verbs_context.create_qp_ex: ")]),
    ("rust_command",
     ["crates/abi/src/ucma.rs", "pub ps: __u16,", "pub ps: __u8, pub _gap: __u8,"],
     &[("rust::linux_6_12", "ucma_abi_create_id.ps: offset 24, size 1"),
       ("rust::linux_latest", "ucma_abi_create_id.ps: offset 24, size 1"),
       ("generated::ucma_header", "lacks:   __u8 ps;")]),
    ("rust_ucm",
     ["crates/abi/src/ucm.rs", "pub reserved: [__u8; 3],", "pub reserved: [__u8; 2],"],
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
     [UCMA, "UCMA_CMD_LISTEN 7", "UCMA_CMD_LISTEN 6"],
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
    ("newer_verb",
     [LIBRARY, "IBVERBS_1.1\0", "IBVERBS_1.9\0"],
     &[("library::imports", "imports ibv_open_device of IBVERBS_1.9")]),
    ("needs_abort",
     [SA, "use std", "#[cfg(panic = \"unwind\")] compile_error!(\"needs abort\"); use std"],
     &[("dependent::links", "needs abort")]),
    ("build_script",
     ["crates/verbs/Cargo.toml", "publish", "build = 'src/lib.rs'\npublish"],
     &[("dependent::tools", "rdmacm-verbs has a build script")]),
    ("build_dependency",
     ["crates/verbs/Cargo.toml", "[lints]", "[build-dependencies]\nclang-sys = '1'\n[lints]"],
     &[("dependent::tools", "needs clang-sys")]),
    ("circle_in_a_use_tree",
     [SA, "use std", "use crate::{address, cma::{self as c}}; use std"],
     &[("source::circles", "circle cma -> sa -> cma")]),
    ("circle_of_three",
     [SA, "use std", "mod a { use super::b; } mod b { use super::c::*; } mod c { use super::a::X; } use std"],
     &[("source::circles", "circle sa::a -> sa::b -> sa::c -> sa::a")]),
    ("circle_from_a_descendant",
     [SA, "use std", "mod inner { fn f(_: super::super::cma::rdma_addr) {} } use std"],
     &[("source::circles", "circle cma -> sa -> cma")]),
    ("circle_in_a_macro",
     [SA, "use std", "macro_rules! m { () => { 0..$crate::cma::RAI_SA } } use std"],
     &[("source::circles", "sa.rs names crate::cma::RAI_SA")]),
    ("circle_through_an_exported_macro",
     [SA, "use std", "mod a { use super::b; macro_rules! m { () => {} } } mod b { crate::m!(); } use std"],
     &[("source::circles", "circle sa::a -> sa::b -> sa::a")]),
    ("circle_through_a_re_export",
     [SA, "use std", "pub use a::A as B; mod a { struct A(super::b::C); } mod b { use super::B; } use std"],
     &[("source::circles", "circle sa::a -> sa::b -> sa::a")]),
    ("circle_through_globs",
     [SA, "use std", "use a::*; mod a { struct A(super::b::B); } mod b { use super::*; struct B(A); } use std"],
     &[("source::circles", "circle sa::a -> sa::b -> sa::a")]),
    ("circle_in_a_test_program",
     ["abi/gates/src/model.rs", "use std", "use crate::tree::Tree; use std"],
     &[("source::circles", "circle model -> tree -> model")]),
    ("dependency_upwards",
     ["crates/proto/Cargo.toml", "abi.workspace", "os.workspace"],
     &[("source::crates", "crates/proto depends on crates/os")]),
    ("dependency_sideways",
     ["cli/Cargo.toml", "[dependencies]", "[dependencies]\nrspreload.path = '../preload'"],
     &[("source::crates", "cli depends on preload")]),
    ("methods_in_two_files",
     [SA, "use std", "type Code = crate::Errno; impl Code {} use std"],
     &[("source::methods", "Errno has methods in crates/abi/src/errno.rs, crates/abi/src/sa.rs")]),
    ("path_attribute",
     ["preload/src/lib.rs", "\nmod ", "\n#[path = \"../a.rs\"] mod a; mod "],
     &[("source::paths", "preload/src/lib.rs has #[path]")]),
    ("unsafe_allowed",
     ["crates/proto/src/lib.rs", "#![forbid(", "#![deny("],
     &[("source::unsafe", "crates/proto does not forbid")]),
    ("unsafe_allowed_in_the_rust_api",
     ["crates/rdmacm/src/lib.rs", "#![forbid(", "#![deny("],
     &[("source::unsafe", "crates/rdmacm does not forbid")]),
    ("stale_difference",
     ["abi/differences.txt", "\n\n", "\n[source::crates]\nnothing\n"],
     &[("source::crates", "lists what does not differ: nothing")]),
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
