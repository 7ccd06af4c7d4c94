mod builder;
mod errors;
mod fork;
mod runtime;
