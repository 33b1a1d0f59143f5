//! Keeps a server's requests within its lake and the folders that it was given.

use std::sync::Arc;

use object_store::path::Path;
use parking_lot::Mutex;

use super::location::resolve;
use super::{Guard, Location};
use crate::error::{Result, bail};

#[derive(Debug)]
pub struct Fence {
    roots: Vec<Location>,
    /// Temporary files of lakesh's own, which statements are reading.
    lent: Mutex<Vec<Location>>,
}

impl Fence {
    pub fn around(roots: Vec<Location>) -> Arc<Self> {
        Arc::new(Self { roots, lent: Mutex::default() })
    }

    /// Links are followed anew each time.
    pub fn admit(&self, location: &Location) -> Result<()> {
        let real = location.on_disk().map_or_else(|| location.clone(), |path| Location::Disk(resolve(path)));
        if !self.roots.iter().any(|root| real.is_under(root)) {
            bail!("{location} is outside the lake and the folders that the server was given with --allow");
        }
        Ok(())
    }

    pub fn lend(self: &Arc<Self>, file: &Location) -> Loan {
        self.lent.lock().push(file.clone());
        Loan(self.clone(), file.clone())
    }

    /// As [`Self::admit`], for a file that is read through a store.
    pub(super) fn admit_stored(&self, location: &Location) -> Result<()> {
        if self.lent.lock().contains(location) { Ok(()) } else { self.admit(location) }
    }
}

/// Lets the stores read one file, until it is dropped.
pub struct Loan(Arc<Fence>, Location);

impl Drop for Loan {
    fn drop(&mut self) {
        let mut lent = self.0.lent.lock();
        lent.iter().position(|file| *file == self.1).map(|at| lent.swap_remove(at));
    }
}

/// The fence, for the store that holds `origin`.
#[derive(Debug)]
pub(super) struct Gate {
    pub fence: Arc<Fence>,
    pub origin: Location,
}

impl Guard for Gate {
    fn admit(&self, path: &Path) -> Result<()> {
        self.fence.admit_stored(&self.origin.with_key(path.clone()))
    }
}
