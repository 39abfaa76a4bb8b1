use std::path::{Path, PathBuf};

use super::database::table_names;
use super::{Sqlite, database_names, database_path};
use crate::contract::{Fixture, suite};
use crate::model::Result;
use crate::sink::{Settings, Sink};

struct Folder(PathBuf);

impl Fixture for Folder {
    fn new(folder: &Path) -> Self {
        Self(folder.to_owned())
    }

    fn open(&self, settings: &Settings) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Sqlite::open(&self.0, settings)?))
    }

    fn numbers(&self, column: &str) -> Vec<f64> {
        let mut numbers = Vec::new();
        for name in database_names(&self.0).unwrap() {
            let connection = rusqlite::Connection::open(database_path(&self.0, &name)).unwrap();
            for table in table_names(&connection).unwrap() {
                let mut query =
                    connection.prepare(&format!("SELECT {column} FROM {table}")).unwrap();
                let cells = query.query_map([], |row| row.get::<_, f64>(0)).unwrap();
                numbers.extend(cells.map(|cell| cell.unwrap()));
            }
        }
        numbers
    }
}

suite!(Folder);
