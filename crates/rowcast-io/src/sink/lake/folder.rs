//! The folder that a row's file goes into.

use std::fmt::Write;

use chrono::{DateTime, Datelike, Timelike};
use rowcast::internal::{Filing, Piece, Route};

use super::batch::HOUR;
use crate::sink::sqlite::{database_name, table_name};

pub(super) fn path(filing: &Filing, route: &Route, hour: i32) -> String {
    let time = DateTime::from_timestamp_micros(i64::from(hour) * HOUR).unwrap_or_default();
    let mut path = String::new();
    for piece in filing.above.iter().chain(&filing.partition) {
        _ = match piece {
            Piece::Text(text) => path.write_str(text),
            Piece::Dbms => path.write_str(&database_name(&route.dbms)),
            Piece::Table => path.write_str(&table_name(&route.table)),
            Piece::Year => write!(path, "{:04}", time.year()),
            Piece::Month => write!(path, "{:02}", time.month()),
            Piece::Day => write!(path, "{:02}", time.day()),
            Piece::Hour => write!(path, "{:02}", time.hour()),
        };
    }
    path + &filing.below
}

/// How many hours in a row have one folder for sure. `None` if all have.
pub(super) fn period(pieces: &[Piece]) -> Option<i32> {
    let hours = |piece: &Piece| match piece {
        Piece::Hour => Some(1),
        Piece::Year | Piece::Month | Piece::Day => Some(24),
        _ => None,
    };
    pieces.iter().filter_map(hours).min()
}

/// The keys of the levels that are `key=value`.
pub(super) fn keys(filing: &Filing) -> Vec<String> {
    let pieces = filing.above.iter().chain(&filing.partition);
    let text: String =
        pieces.map(|piece| if let Piece::Text(text) = piece { text } else { "0" }).collect();
    text.split('/').filter_map(|level| Some(level.split_once('=')?.0.to_owned())).collect()
}
