//! Where a store and its state are.

use std::path::{Path, PathBuf};

use clap::Args;
use rowcast::schema::{segment, suffixed};
use rowcast_io::internal::{Address, Kept, RejectFilter, Server, clear_rejects, list_rejects};

use super::DEFAULT_STORE;
use crate::failure::Error;
use crate::registry::data_folder;

/// The flags that find a store.
#[derive(Args, Clone)]
#[command(next_help_heading = "Store")]
pub struct Whereabouts {
    /// A folder, or a URL: postgres://, s3://, gs://, az:// or abfss://. It may be repeated [default: rowcast-data]
    #[arg(short, long, value_name = "DEST", action = clap::ArgAction::Append)]
    pub(super) out: Option<PathBuf>,
    /// Where a service's spool is kept, and for files also rejects and checkpoints [default: DEST, or for a URL a folder in your data folder]
    #[arg(long, value_name = "DIR")]
    pub(super) state: Option<PathBuf>,
    /// The default store of a project, which is beside its file.
    #[arg(skip)]
    pub default_out: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PlaceKind {
    Folder,
    Postgres,
    Bucket,
}

impl PlaceKind {
    pub fn is_url(self) -> bool {
        self != Self::Folder
    }
}

impl Whereabouts {
    /// Fails for a URL that cannot be used.
    pub fn kind_of(out: &Path) -> Result<PlaceKind, Error> {
        let place = Self { out: Some(out.to_owned()), state: None, default_out: None };
        Ok(if place.server()?.is_some() {
            PlaceKind::Postgres
        } else if place.address()?.is_some() {
            PlaceKind::Bucket
        } else {
            PlaceKind::Folder
        })
    }

    pub fn has_state(&self) -> bool {
        self.state.is_some()
    }

    pub(super) fn server(&self) -> Result<Option<Server>, Error> {
        self.out().to_str().map_or(Ok(None), Server::parse)
    }

    /// Gives `each` the store's rejects, oldest first.
    pub fn list_rejects(
        &self,
        filter: &RejectFilter,
        each: impl FnMut(Kept) -> Result<(), Error>,
    ) -> Result<(), Error> {
        match self.server()? {
            Some(server) => server.list_rejects(filter, each),
            None => list_rejects(&self.state()?, filter, each),
        }
    }

    /// Drops rejects, and tells how many.
    pub fn clear_rejects(&self, filter: &RejectFilter) -> Result<usize, Error> {
        self.server()?.map_or_else(
            || clear_rejects(&self.state()?, filter),
            |server| server.clear_rejects(filter),
        )
    }

    /// With no secret in it. `None` for a folder.
    pub(super) fn url(&self) -> Result<Option<String>, Error> {
        match self.server()? {
            Some(server) => Ok(Some(server.to_string())),
            None => Ok(self.address()?.map(|address| address.to_string())),
        }
    }

    pub(super) fn out(&self) -> &Path {
        self.out.as_deref().or(self.default_out.as_deref()).unwrap_or(Path::new(DEFAULT_STORE))
    }

    pub(super) fn address(&self) -> Result<Option<Address>, Error> {
        self.out().to_str().map_or(Ok(None), Address::parse)
    }

    /// The folder of the store's state.
    pub fn state(&self) -> Result<PathBuf, Error> {
        let url = self.server()?.map(|server| format!("postgres://{}", server.address()));
        let (Some(url), None) = (url.or(self.url()?), &self.state) else {
            return Ok(self.state.clone().unwrap_or_else(|| self.out().to_owned()));
        };
        let no_home = || Error::new("there is no data folder for the state", "pass --state DIR");
        let name =
            suffixed(&suffixed(&segment(&url.replace("://", "-")), &url), &format!("{url}/"));
        Ok(data_folder().ok_or_else(no_home)?.join("rowcast").join("state").join(name))
    }
}
