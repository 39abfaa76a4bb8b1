//! One connection, and its transaction.

use foldhash::HashMap;
use postgres::types::ToSql;
use postgres::{Client, Row, Statement};

use super::Server;
use super::pending::PendingCopies;
use super::server::cause;
use crate::model::{Error, ErrorKind, Holding, Result};

const CACHED_STATEMENTS: usize = 256;
/// Held by whoever changes a definition, so that two who make the same change both succeed.
const DDL_LOCK: &str = "SELECT pg_advisory_xact_lock(hashtext('rowcast'), 0)";

/// A commit must be durable whatever the server's default is.
const SESSION_SETUP: &str = "
    SET client_min_messages = warning;
    SET timezone = 'UTC';
    SET extra_float_digits = 3;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
      WHERE current_setting('synchronous_commit') = 'off'";

pub(super) type Values<'v> = &'v [&'v (dyn ToSql + Sync)];

pub(super) struct Connection {
    pub server: Server,
    pub client: Client,
    statements: HashMap<String, Statement>,
    pub is_in_transaction: bool,
    /// Rolling the transaction back would lose something.
    pub has_changes: bool,
    has_savepoint: bool,
    /// They are sent before anything that could tell.
    pub pending: PendingCopies,
    /// Nobody is there to mend a table, so it must not hold up the others.
    pub is_unattended: bool,
    /// The loads that were changed before this transaction have been read.
    pub loads_seen: i64,
    /// For the next commit.
    pub holdings: Vec<Holding>,
}

/// Why some rows are not stored.
pub(super) enum Fault {
    /// They are at fault, and the transaction can go on without them.
    Refused(String),
    Failed(Error),
}

impl Connection {
    pub fn open(server: &Server) -> Result<Self> {
        let mut connection = Self {
            server: server.clone(),
            client: server.connect()?,
            statements: HashMap::default(),
            is_in_transaction: false,
            has_changes: false,
            has_savepoint: false,
            pending: PendingCopies::default(),
            is_unattended: false,
            loads_seen: 0,
            holdings: Vec::new(),
        };
        connection.run(SESSION_SETUP)?;
        let sql = "SELECT name FROM current_setting('server_encoding') name \
                   WHERE name NOT IN ('UTF8', 'SQL_ASCII')";
        if let Some(row) = connection.query(sql, &[])?.first() {
            let message = format!(
                "cannot use {server}: its encoding is {}, which cannot hold all text",
                row.get::<_, &str>(0)
            );
            return Err(Error::new(message, "make a database with ENCODING 'UTF8'"));
        }
        Ok(connection)
    }

    pub fn run(&mut self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).map_err(|error| self.server.failure(&error))
    }

    pub fn prepared(&mut self, sql: &str) -> std::result::Result<Statement, postgres::Error> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        if self.statements.len() >= CACHED_STATEMENTS {
            self.statements.clear();
        }
        let statement = self.client.prepare(sql)?;
        self.statements.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    pub fn query(&mut self, sql: &str, values: Values<'_>) -> Result<Vec<Row>> {
        self.prepared(sql)
            .and_then(|statement| self.client.query(&statement, values))
            .map_err(|error| self.server.failure(&error))
    }

    /// Like [`query`](Self::query), inside the transaction that the next commit ends.
    pub fn change(&mut self, sql: &str, values: Values<'_>) -> Result<Vec<Row>> {
        self.begin()?;
        self.has_changes = true;
        self.query(sql, values)
    }

    pub fn begin(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_in_transaction, true) {
            Ok(())
        } else {
            self.run("BEGIN; SET CONSTRAINTS ALL IMMEDIATE")
        }
    }

    /// Sets the savepoint `attempt`, in place of the last one.
    pub fn set_savepoint(&mut self) -> Result<()> {
        self.has_changes = true;
        let is_first = !std::mem::replace(&mut self.has_savepoint, true);
        self.run(if is_first { "SAVEPOINT attempt" } else { "RELEASE attempt; SAVEPOINT attempt" })
    }

    pub fn send_pending(&mut self, all: bool) -> Result<()> {
        self.pending.send(&mut self.client, all).map_err(|error| {
            match self.server.failure(&error) {
                // These rows can no longer be told apart.
                failure if failure.kind() == ErrorKind::Refused => {
                    failure.with_kind(ErrorKind::Blocked)
                }
                failure => failure,
            }
        })
    }

    pub fn commit(&mut self) -> Result<()> {
        self.send_pending(true)?;
        super::holdings::write(self)?;
        self.has_changes = false;
        self.has_savepoint = false;
        if std::mem::take(&mut self.is_in_transaction) { self.run("COMMIT") } else { Ok(()) }
    }

    /// Changes definitions. Where it can, it does so in a transaction of its own, which holds no
    /// lock that another writer could be waiting for.
    pub fn run_ddl(&mut self, change: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.send_pending(true)?;
        if !self.has_changes {
            self.commit()?;
        }
        self.begin()?;
        self.run(DDL_LOCK)?;
        self.in_savepoint(change)?;
        if self.has_changes { Ok(()) } else { self.commit() }
    }

    /// Where a step fails for its table's sake, the transaction can go on.
    pub fn in_savepoint(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        self.run("SAVEPOINT step")?;
        match step(self) {
            Ok(()) => self.run("RELEASE step"),
            Err(error) if error.kind() == ErrorKind::Refused => {
                self.run("ROLLBACK TO step; RELEASE step").and(Err(error))
            }
            Err(error) => Err(error),
        }
    }

    pub fn fault(&self, error: &postgres::Error) -> Fault {
        // Cardinality, data, constraints, limits, and what a trigger raises.
        let class = error.code().map(|code| &code.code()[..2]);
        let is_caused_by_rows = matches!(class, Some("21" | "22" | "23" | "54" | "P0"));
        let failure = self.server.failure(error);
        if is_caused_by_rows || failure.kind() == ErrorKind::Refused && self.is_unattended {
            Fault::Refused(cause(error))
        } else {
            Fault::Failed(failure)
        }
    }
}
