//! The `rowcast` binary as users run it. Stores are read back with SQLite, not with rowcast.

#![cfg(test)]
#![cfg(unix)]

mod blobs;
mod buckets;
mod cases;
mod databases;
mod destinations;
mod diagnostics;
mod dialects;
mod docs;
mod explain;
mod files;
mod formats;
mod hardships;
mod infer;
mod input;
mod kills;
#[cfg(target_os = "linux")]
mod limits;
mod loads;
mod output;
mod project;
mod query;
mod readers;
mod registry;
mod rejects;
#[cfg(target_os = "linux")]
mod serve;
mod service;
mod services;
mod store;
mod support;
