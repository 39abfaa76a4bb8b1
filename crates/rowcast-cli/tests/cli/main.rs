//! The `rowcast` binary as users run it. Stores are read back with SQLite, not with rowcast.

#![cfg(test)]
#![cfg(unix)]

mod blobs;
mod cases;
mod diagnostics;
mod docs;
mod explain;
mod infer;
mod input;
mod kills;
mod loads;
mod output;
mod query;
mod registry;
mod rejects;
mod store;
mod support;
