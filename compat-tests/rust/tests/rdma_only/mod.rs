mod builder;
mod busy;
mod cm;
mod errors;
mod fork;
mod runtime;
