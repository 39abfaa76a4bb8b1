//! The folder that a row's file goes into.

use std::fmt::Write;

use chrono::{DateTime, Datelike, Timelike};
use rowcast::files::{FileSettings, PathPart};
use rowcast::schema::Route;

use super::batch::HOUR;
use crate::sink::names::{database_name, table_name};

pub(super) fn path(file_settings: &FileSettings, route: &Route, hour: i32) -> String {
    let time = DateTime::from_timestamp_micros(i64::from(hour) * HOUR).unwrap_or_default();
    let mut path = String::new();
    for piece in file_settings.above.iter().chain(&file_settings.partition) {
        _ = match piece {
            PathPart::Text(text) => path.write_str(text),
            PathPart::Dbms => path.write_str(&database_name(&route.dbms)),
            PathPart::Table => path.write_str(&table_name(&route.table)),
            PathPart::Year => write!(path, "{:04}", time.year()),
            PathPart::Month => write!(path, "{:02}", time.month()),
            PathPart::Day => write!(path, "{:02}", time.day()),
            PathPart::Hour => write!(path, "{:02}", time.hour()),
        };
    }
    path + &file_settings.below
}

/// How many hours in a row have one folder for sure. `None` if all have.
pub(super) fn period(pieces: &[PathPart]) -> Option<i32> {
    let hours = |piece: &PathPart| match piece {
        PathPart::Hour => Some(1),
        PathPart::Year | PathPart::Month | PathPart::Day => Some(24),
        _ => None,
    };
    pieces.iter().filter_map(hours).min()
}

/// The keys of the levels that are `key=value`.
pub(super) fn keys(file_settings: &FileSettings) -> Vec<String> {
    let pieces = file_settings.above.iter().chain(&file_settings.partition);
    let text: String =
        pieces.map(|piece| if let PathPart::Text(text) = piece { text } else { "0" }).collect();
    text.split('/').filter_map(|level| Some(level.split_once('=')?.0.to_owned())).collect()
}
