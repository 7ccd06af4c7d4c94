//! The guests' architecture, which `COMPAT_ARCH` chooses. By default it is this machine's.

use std::env;
use std::sync::LazyLock;

pub struct Arch {
    pub name: &'static str,
    pub debian_name: &'static str,
    pub(crate) emulator_package: &'static str,
    /// The emulator's options.
    pub(crate) board: &'static str,
    /// The kernel's name for the serial port.
    pub(crate) serial: &'static str,
}

const ALL: [Arch; 2] = [
    Arch {
        name: "x86_64",
        debian_name: "amd64",
        emulator_package: "qemu-system-x86",
        board: "-M q35 -cpu max",
        serial: "ttyS0",
    },
    Arch {
        name: "aarch64",
        debian_name: "arm64",
        emulator_package: "qemu-system-arm",
        // Emulating the pointer authentication of "max" is most of a guest's time.
        board: "-M virt -cpu neoverse-n1",
        serial: "ttyAMA0",
    },
];

pub static ARCH: LazyLock<&Arch> = LazyLock::new(|| {
    let name = env::var("COMPAT_ARCH").unwrap_or(env::consts::ARCH.into());
    ALL.iter().find(|arch| arch.name == name).expect("COMPAT_ARCH must be x86_64 or aarch64")
});

impl Arch {
    /// Whether this machine cannot run the guests' programs.
    pub fn is_foreign(&self) -> bool {
        self.name != env::consts::ARCH
    }

    pub fn triple(&self) -> String {
        format!("{}-unknown-linux-gnu", self.name)
    }

    /// A program of GCC or binutils that makes the guests' files.
    pub fn tool(&self, name: &str) -> String {
        if self.is_foreign() { format!("{}-linux-gnu-{name}", self.name) } else { name.into() }
    }
}
