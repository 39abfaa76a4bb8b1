use std::path::Path;

use postgres::{Client, NoTls};

use super::{Postgres, Server};
use crate::contract::{Fixture, suite};
use crate::model::Result;
use crate::sink::{Settings, Sink};
use crate::system::fresh_id;

/// A new database of the server whose URL, up to its last `/`, is in this variable.
const VARIABLE: &str = "ROWCAST_TEST_POSTGRES";

struct Database {
    server: String,
    name: String,
}

impl Database {
    fn url(&self) -> String {
        format!("{}/{}", self.server, self.name)
    }

    fn administer(&self, sql: &str) {
        let mut client = Client::connect(&format!("{}/postgres", self.server), NoTls).unwrap();
        client.batch_execute(sql).unwrap();
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.administer(&format!("DROP DATABASE {} WITH (FORCE)", self.name));
    }
}

impl Fixture for Database {
    fn new(_: &Path) -> Self {
        let server = std::env::var(VARIABLE).expect("tests/services/run starts a server");
        let database = Self { server, name: format!("contract_{}", fresh_id()) };
        database.administer(&format!("CREATE DATABASE {}", database.name));
        database
    }

    fn open(&self, settings: &Settings) -> Result<Box<dyn Sink>> {
        Ok(Box::new(Postgres::open(&Server::parse(&self.url())?.unwrap(), settings)?))
    }

    fn numbers(&self, column: &str) -> Vec<f64> {
        let mut client = Client::connect(&self.url(), NoTls).unwrap();
        let sql = "SELECT format('SELECT %I FROM %I.%I', column_name, table_schema, table_name) \
                   FROM information_schema.columns WHERE column_name = $1";
        let mut numbers = Vec::new();
        for query in client.query(sql, &[&column]).unwrap() {
            let rows = client.query(query.get::<_, &str>(0), &[]).unwrap();
            numbers.extend(rows.iter().map(|row| row.get::<_, f64>(0)));
        }
        numbers
    }
}

suite!(
    #[ignore = "needs PostgreSQL: run tests/services/run"]
    Database
);
