mod builder;
mod cm;
mod errors;
mod fork;
mod runtime;
