//! The `rowcast` binary as users run it. Stores are read back with SQLite, not with rowcast.

#![cfg(test)]
#![cfg(unix)]

mod blobs;
mod buckets;
mod cases;
mod coverage;
mod csv;
mod databases;
#[cfg(target_os = "linux")]
mod delivery;
mod destinations;
mod diagnostics;
mod dialects;
mod docs;
mod explain;
mod files;
mod formats;
mod hardships;
#[cfg(target_os = "linux")]
mod http;
mod infer;
mod input;
mod kills;
mod kinds;
#[cfg(target_os = "linux")]
mod limits;
mod loads;
mod names;
mod output;
#[cfg(target_os = "linux")]
mod payloads;
mod place;
mod project;
mod query;
mod readers;
mod registry;
mod rejects;
mod retention;
mod secrets;
mod series;
#[cfg(target_os = "linux")]
mod serve;
mod service;
mod services;
mod sqlite;
mod store;
mod studio;
mod support;
