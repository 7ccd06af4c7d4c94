//! Gives the preload upstream's soname.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,librspreload.so,-z,nodelete,-z,now");
    println!("cargo::rerun-if-changed=build.rs");
}
