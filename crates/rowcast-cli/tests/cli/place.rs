//! One test for each kind of destination.

use serde_json::Value;

use crate::services::postgres::Postgres;
use crate::support::{Ran, Sandbox};

pub enum Kind<'s> {
    Sqlite,
    /// JSON Lines, in `lake`.
    Files,
    Postgres(Postgres<'s>),
}

pub struct Place<'s> {
    pub sandbox: &'s Sandbox,
    pub kind: Kind<'s>,
}

/// Runs each test in SQLite, PostgreSQL and files, or after `databases:` in the first two.
macro_rules! in_each_place {
    (databases: $($test:ident),* $(,)?) => {$(in_each_place!(@ $test, sqlite Sqlite);)*};
    (@ $test:ident, $($name:ident $kind:ident),*) => {
        mod $test {
            use crate::place::{Kind, Place};
            use crate::services::postgres::Postgres;
            use crate::support::Sandbox;

            $(#[test]
            fn $name() {
                super::$test(&Place { sandbox: &Sandbox::new(), kind: Kind::$kind });
            })*

            #[test]
            #[ignore = "needs PostgreSQL: run tests/services/run"]
            fn postgres() {
                let sandbox = &Sandbox::new();
                super::$test(&Place { sandbox, kind: Kind::Postgres(Postgres::start(sandbox, "")) });
            }
        }
    };
    ($($test:ident),* $(,)?) => {$(in_each_place!(@ $test, sqlite Sqlite, files Files);)*};
}
pub(crate) use in_each_place;

impl Place<'_> {
    pub fn with(&self, policy: &str, messages: impl AsRef<[u8]>) -> &Self {
        self.write("p.json", policy).write("in.jsonl", messages)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        self.sandbox.write(name, bytes);
        self
    }

    pub fn has_files(&self) -> bool {
        matches!(self.kind, Kind::Files)
    }

    fn out(&self) -> String {
        match &self.kind {
            Kind::Sqlite => "--out rowcast-data".to_owned(),
            Kind::Files => "--out lake".to_owned(),
            Kind::Postgres(postgres) => format!("--out {}", postgres.url()),
        }
    }

    /// Those of a command that writes.
    pub fn flags(&self) -> String {
        self.out() + if self.has_files() { " --format jsonl" } else { "" }
    }

    #[track_caller]
    pub fn run(&self, arguments: &str, status: i32) -> Ran {
        self.sandbox.run(&format!("{arguments} {}", self.flags()), status)
    }

    pub fn reject_count(&self) -> usize {
        self.sandbox.run(&format!("rejects list {}", self.out()), 0).lines().len()
    }

    /// The rows of a table in the dbms `d`, without their NULLs.
    pub fn rows(&self, table: &str) -> Vec<Value> {
        let mut rows = match &self.kind {
            Kind::Sqlite => self
                .sandbox
                .run(&format!("query rowcast-data 'SELECT * FROM d.{table}'"), 0)
                .lines(),
            Kind::Files => self.sandbox.rows(&format!("lake/d/{table}")),
            Kind::Postgres(postgres) => {
                let rows = postgres.sql(&format!("SELECT to_json(r) FROM {table} r"));
                rows.as_array().unwrap().iter().map(|row| row[0].clone()).collect()
            }
        };
        for row in &mut rows {
            row.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
        rows
    }

    /// Its column `n`, in order.
    pub fn numbers(&self, table: &str) -> Vec<u32> {
        let mut numbers: Vec<_> =
            self.rows(table).iter().map(|row| row["n"].as_f64().unwrap() as u32).collect();
        numbers.sort_unstable();
        numbers
    }

    /// `how` is `DROP TABLE` or `DELETE FROM`.
    pub fn remove(&self, how: &str, table: &str) {
        let sql = format!("{how} {table}");
        match &self.kind {
            Kind::Sqlite => self.sandbox.open("d").execute_batch(&sql).unwrap(),
            Kind::Files if how == "DROP TABLE" => {
                _ = self.sandbox.sh(&format!("rm -r lake/d/{table}"))
            }
            Kind::Files => _ = self.sandbox.sh(&format!("find lake/d/{table} -type f -delete")),
            Kind::Postgres(postgres) => _ = postgres.psql(&sql),
        }
    }
}
