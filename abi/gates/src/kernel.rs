//! The kernel's `<rdma/rdma_user_cm.h>`, put in the terms of `<rdma/rdma_cma_abi.h>`.

use crate::headers::Headers;
use crate::model::{Abi, Member};
use anyhow::Result;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// The beginnings of the kernel's names, and ours. The first match counts.
const NAMES: [(&str, &str); 5] = [
    ("rdma_ucm_", "ucma_abi_"),
    ("__kernel_", ""),
    ("ib_user_service_rec", "ucma_user_service_rec"),
    ("RDMA_USER_CM_ABI_VERSION", "RDMA_USER_CM_MAX_ABI_VERSION"),
    ("RDMA_USER_CM_", "UCMA_"),
];

const HEADER: &str = "ucma_abi_cmd_hdr";

fn rename(name: &str) -> String {
    let ours = |(theirs, ours)| Some(format!("{ours}{}", name.strip_prefix(theirs)?));
    NAMES.into_iter().find_map(ours).unwrap_or(name.into())
}

fn rename_keys<T>(map: BTreeMap<String, T>) -> BTreeMap<String, T> {
    map.into_iter().map(|(name, value)| (rename(&name), value)).collect()
}

/// `ours` says which records are commands: there, but not in the kernel, they hold the header.
pub fn ucma(include: PathBuf, ours: &Abi) -> Result<Abi> {
    let files = vec!["rdma/rdma_user_cm.h".into()];
    let kernel = Headers { files, directories: vec![include], flags: &[] }.read()?;
    let mut records = rename_keys(kernel.records);
    let header = records[HEADER].clone();
    for (name, record) in &mut records {
        for member in &mut record.members {
            member.shape = rename(&member.shape);
        }
        let first = ours.records.get(name).and_then(|ours| ours.members.first());
        if name != HEADER && first.is_some_and(|member| member.name == "cmd") {
            let body = record.members.drain(..);
            let body = body.map(|member| Member { offset: member.offset + header.size, ..member });
            record.members = header.members.iter().cloned().chain(body).collect();
            record.size += header.size;
            record.align = record.align.max(header.align);
        }
    }
    let (constants, required) = (rename_keys(kernel.constants), rename_keys(kernel.required));
    Ok(Abi { records, constants, required, ..Abi::default() })
}
