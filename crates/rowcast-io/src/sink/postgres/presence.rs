//! How the members of a group see each other: each holds a shared advisory lock.

use super::Server;
use super::connection::Connection;

const OTHERS: &str = "
    SELECT FROM pg_locks
    WHERE locktype = 'advisory' AND granted AND pid <> pg_backend_pid()
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    AND (classid::bigint, objid::bigint, objsubid) = (7, $1::int, 2)";

pub(crate) struct Presence {
    server: Server,
    group: i32,
    connection: Option<Connection>,
}

impl Server {
    /// What tells the database from any other, however its address is spelled.
    pub fn id(&self) -> Option<String> {
        let sql = "SELECT system_identifier || '/' || current_database() FROM pg_control_system()";
        Connection::open(self).ok()?.query(sql, &[]).ok()?.first()?.try_get(0).ok()
    }
}

impl Presence {
    pub fn new(server: &Server, group: &str) -> Self {
        let group = (twox_hash::XxHash3_64::oneshot(group.as_bytes()) >> 33) as i32;
        Self { server: server.clone(), group, connection: None }
    }

    /// Takes the lock, unless it still has it. A member that cannot is only not seen.
    pub fn renew(&mut self) {
        self.connection.take_if(|connection| connection.run("").is_err());
        if self.connection.is_none() {
            let mut connection = Connection::open(&self.server).ok();
            let lock = format!("SELECT pg_advisory_lock_shared(7, {})", self.group);
            connection.take_if(|connection| connection.run(&lock).is_err());
            self.connection = connection;
        }
    }

    /// Tells whether another member stays. It unlocks first, so of several that end at once, the last
    /// sees none.
    pub fn end(self) -> bool {
        self.connection.is_some_and(|mut connection| {
            connection.run("SELECT pg_advisory_unlock_all()").is_ok()
                && connection.query(OTHERS, &[&self.group]).is_ok_and(|others| !others.is_empty())
        })
    }
}
