//! Gives the preload upstream's soname, and keeps libibverbs from being loaded with it.

macro_rules! verbs {
    ($($name:ident)*) => { [$(stringify!($name)),*] };
}

fn main() {
    if !std::env::var("CARGO_CFG_TARGET_ARCH").is_ok_and(|it| it == "x86_64" || it == "aarch64") {
        println!(
            "cargo::error=the preload needs x86-64 or arm64: elsewhere it lacks its hooks for exec, \
             fdopen and setuid. \"make\" builds the rest."
        );
    }
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,librspreload.so,-z,nodelete,-z,now");
    for name in include!("verbs.in") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap={name}");
    }
    println!("cargo::rerun-if-changed=verbs.in");
}
