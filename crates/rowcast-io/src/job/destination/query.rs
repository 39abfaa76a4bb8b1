//! Reads what a destination holds.

use std::path::Path;

use super::{Destination, Site, StoreFormat};
use crate::model::{Chart, ChartQuery, Error, LoadInfo, QueryResult, Result, TableInfo};
use crate::sink::files::{listing, manifest};
#[cfg(feature = "postgres")]
use crate::sink::postgres;
use crate::sink::sqlite::{self, LocalCatalog, has_databases};

impl Destination {
    fn holds_files(&self, folder: &Path) -> Result<bool> {
        Ok(match self.format {
            Some(format) => format != StoreFormat::Sqlite,
            None if has_databases(folder) => false,
            None => {
                manifest::file_choice(folder)?.is_some()
                    || LocalCatalog::file_choice(folder)?.is_some()
            }
        })
    }

    /// Whether its settings let it be one that [`query`](Self::query) can read.
    pub fn is_database(&self) -> bool {
        self.format.is_none_or(|format| format == StoreFormat::Sqlite)
            && self.kind().is_ok_and(|kind| kind != super::PlaceKind::Bucket)
    }

    /// Its tables, and the files that were loaded into it.
    ///
    /// # Errors
    /// If it is a bucket or no store, or cannot be read.
    pub fn describe(&self) -> std::result::Result<(Vec<TableInfo>, Vec<LoadInfo>), Error> {
        let site = self.site()?;
        let (tables, loads) = match &site {
            Site::Folder(folder) if self.holds_files(folder)? => {
                (listing::tables(folder)?, sqlite::query::loads(&self.state_of(&site)?)?)
            }
            Site::Folder(folder) => (sqlite::query::tables(folder)?, sqlite::query::loads(folder)?),
            // A user who may only read rows is still shown the tables.
            #[cfg(feature = "postgres")]
            Site::Postgres(server) => (
                postgres::query::tables(server)?,
                self.catalog().and_then(|mut it| it.loads()).unwrap_or_default(),
            ),
            Site::Bucket(_) => return Err(has_no_sql(&site)),
        };
        Ok((tables, loads.into_iter().map(LoadInfo::from).collect()))
    }

    /// Runs one statement that only reads, in the SQL of its database.
    ///
    /// # Errors
    /// If it is no database or cannot be read, the statement is wrong or would write, or `answer` fails.
    pub fn query(&self, sql: &str, answer: &mut dyn QueryResult) -> std::result::Result<(), Error> {
        match self.site()? {
            Site::Folder(folder) if !self.holds_files(&folder)? => {
                sqlite::query::query(&folder, sql, answer)
            }
            #[cfg(feature = "postgres")]
            Site::Postgres(server) => postgres::query::query(&server, sql, answer),
            site => Err(has_no_sql(&site)),
        }
    }

    /// The least and the greatest value that some columns of a table have in each part of a span of time.
    ///
    /// # Errors
    /// If it is no database or cannot be read, or has no such table or columns.
    pub fn chart(&self, query: &ChartQuery) -> std::result::Result<Chart, Error> {
        match self.site()? {
            Site::Folder(folder) if !self.holds_files(&folder)? => {
                sqlite::chart::chart(&folder, query)
            }
            #[cfg(feature = "postgres")]
            Site::Postgres(server) => postgres::chart::chart(&server, query),
            site => Err(has_no_sql(&site)),
        }
    }
}

fn has_no_sql(site: &Site) -> Error {
    let help =
        "read them with DuckDB or a like tool; with no SQL, `query` lists the tables of a folder";
    Error::new(format!("{} holds files, and SQL is for SQLite and PostgreSQL", site.name()), help)
}
