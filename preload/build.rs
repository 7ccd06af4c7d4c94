//! Gives the preload upstream's soname, and keeps libibverbs from being loaded with it.

macro_rules! verbs {
    ($($name:ident)*) => { [$(stringify!($name)),*] };
}

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,librspreload.so,-z,nodelete,-z,now");
    for name in include!("verbs.in") {
        println!("cargo::rustc-cdylib-link-arg=-Wl,--wrap={name}");
    }
    println!("cargo::rerun-if-changed=verbs.in");
}
