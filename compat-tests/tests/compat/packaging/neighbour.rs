//! Another Rust static library, which brings its own copy of Rust's runtime into a program.

#[unsafe(no_mangle)]
extern "C" fn neighbour() -> bool {
    std::panic::catch_unwind(|| std::env::args().count()).is_ok()
}
