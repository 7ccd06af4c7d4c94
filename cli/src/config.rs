//! `rdmacm config`.

use std::ffi::CString;
use std::process::ExitCode;

use abi::Errno;
use anyhow::Result;
use os::settings::{self, Origin};
use proto::settings::{
    ALL, FILE, SOCKET_DIRECTORY, SOCKET_FILE_LIMIT, SOCKET_FILES, Setting, SocketFile, assignments,
    size,
};
use serde_json::json;

use crate::output;

/// Print each setting, its value, where that came from, and what it means
///
/// The values are those that a program started from here would have: from the environment, or else
/// from /etc/rdma/rdmacm.conf, and from the files in /etc/rdma/rsocket.
#[derive(clap::Args)]
#[command(after_help = "Each fault is named on standard error, and makes the exit status 1.")]
pub struct Arguments {
    /// Print an array of objects
    #[arg(long)]
    json: bool,
}

pub struct Entry {
    pub name: &'static str,
    pub value: String,
    /// `None` for a default.
    pub origin: Option<String>,
    pub meaning: &'static str,
    pub is_valid: bool,
}

/// The settings as they stand.
pub struct Survey {
    pub entries: Vec<Entry>,
    pub faults: Vec<String>,
    /// What is no fault for an ordinary program.
    pub notes: Vec<String>,
}

impl Survey {
    pub fn take() -> Self {
        let (file, name) = (settings::host_file(), FILE.to_string_lossy());
        let bad_lines = assignments(file.text).filter_map(|it| Some(it.check().err()?.to_string()));
        let faults = file.fault.iter().map(ToString::to_string).chain(bad_lines).collect();
        let mut survey = Self { entries: Vec::new(), faults, notes: Vec::new() };
        if file.is_open_to_others {
            let why = "others than root can change it or its directory";
            survey.notes.push(format!("setuid and setcap programs ignore {name}, since {why}"));
        }
        for (variable, _) in std::env::vars_os() {
            let variable = variable.to_string_lossy();
            if variable.to_uppercase().starts_with("RDMACM_")
                && !ALL.iter().any(|it| it.name() == variable)
            {
                survey.notes.push(format!("the environment has {variable}, which is no setting"));
            }
        }
        ALL.iter().for_each(|setting| survey.add_setting(setting));
        SOCKET_FILES.iter().for_each(|file| survey.add_socket_file(file));
        survey
    }

    fn add_setting(&mut self, setting: &'static Setting) {
        let (name, meaning) = (setting.name(), setting.meaning);
        let mut entry =
            Entry { name, value: setting.default.into(), origin: None, meaning, is_valid: true };
        if let Some((value, origin)) = settings::find(setting, <[u8]>::to_vec) {
            let fault = setting.form.check(&value).err();
            entry.value = String::from_utf8_lossy(&value).into();
            entry.is_valid = fault.is_none();
            entry.origin = Some(match origin {
                Origin::Environment => {
                    self.faults.extend(fault.map(|why| format!("{name}={}: {why}", entry.value)));
                    "environment".into()
                }
                Origin::File(line) => format!("{}:{line}", FILE.to_string_lossy()),
            });
        }
        self.entries.push(entry);
    }

    fn add_socket_file(&mut self, file: &'static SocketFile) {
        let (name, meaning, path) =
            (file.name, file.meaning, format!("{SOCKET_DIRECTORY}/{}", file.name));
        let mut entry =
            Entry { name, value: file.default.into(), origin: None, meaning, is_valid: true };
        let buffer = &mut [0; SOCKET_FILE_LIMIT];
        match os::fd::read_file(&CString::new(&*path).unwrap_or_default(), buffer).map(size) {
            Ok(Ok(Some(number))) => (entry.value, entry.origin) = (number.to_string(), Some(path)),
            Ok(Ok(None)) | Err(Errno::ENOENT) => {}
            Ok(Err(fault)) => self.faults.push(format!("{path} is ignored: {fault}")),
            Err(error) => self.faults.push(format!("{path} is ignored: {error}")),
        }
        self.entries.push(entry);
    }
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let Survey { entries, faults, notes } = Survey::take();
    let origin = |entry: &Entry| entry.origin.clone().unwrap_or("default".into());
    if arguments.json {
        let object = |it: &Entry| json!({"name": it.name, "value": it.value, "source": origin(it), "meaning": it.meaning, "valid": it.is_valid});
        output::json(&entries.iter().map(object).collect())?;
    } else {
        let mut rows = vec![["SETTING", "VALUE", "FROM", "MEANING"].map(String::from).to_vec()];
        for entry in &entries {
            let value =
                format!("{}{}", entry.value, if entry.is_valid { "" } else { " (malformed)" });
            rows.push(vec![entry.name.into(), value, origin(entry), entry.meaning.into()]);
        }
        output::table(&rows)?;
    }
    for message in faults.iter().chain(&notes) {
        eprintln!("rdmacm: {}", output::printable(message));
    }
    Ok(ExitCode::from(u8::from(!faults.is_empty())))
}
