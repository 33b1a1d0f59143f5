//! One try at one statement.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use arrow::array::timezone::Tz;
use datafusion::common::config::ConfigOptions;
use datafusion::execution::SessionState;
use parking_lot::Mutex;
use url::Url;

use super::definitions::Definitions;
use super::engine::Engine;
use super::settings::Switches;
use crate::engine::catalog::{Catalog, Object, ResolvedName};
use crate::error::{Result, bail, invalid, some_of};
use crate::job::{Job, Turn};
use crate::scan::{ReadLog, SegmentTable};
use crate::sql::{Conventions, TableRef, Variables};
use crate::table::attachment::Attachment;
use crate::table::manifest::GUARD_PATH;
use crate::table::{Reads, Snapshot, Table, dropping};
use crate::time::parse_zone;

#[derive(Clone)]
pub struct Context {
    pub engine: Arc<Engine>,
    pub job: Job,
    pub switches: Switches,
    pub conventions: Conventions,
    /// `None` within what is stored in the lake, which cannot use them.
    pub definitions: Option<Arc<Definitions>>,
    pub state: Arc<SessionState>,
    /// The version of each table that this statement sees, however often it names the table.
    pinned: Arc<Mutex<HashMap<Url, Arc<Snapshot>>>>,
    /// What its queries read of the latest version of each table. `None` is anything, unused segments too.
    queried: Arc<Mutex<HashMap<Url, Option<ReadLog>>>>,
    pub views_opened: Arc<AtomicUsize>,
    /// The text of each view and macro that it has expanded, by name.
    pub expanded: Arc<Mutex<BTreeMap<String, String>>>,
}

/// A table to write to, which may not exist yet.
pub struct Target {
    pub table: Table,
    pub base: Option<Arc<Snapshot>>,
    /// `None` for a table named by its path.
    pub resolved: Option<ResolvedName>,
}

impl Context {
    pub fn new(engine: &Arc<Engine>, job: &Job) -> Self {
        let settings = engine.settings.lock().clone();
        let mut state = settings.state;
        state.mark_start_execution();
        Self {
            engine: engine.clone(),
            job: job.clone(),
            switches: settings.switches,
            conventions: Conventions {
                zone: settings.zone,
                divides_whole_numbers: settings.switches.integer_division,
                warns_of_fractions: settings.switches.warn_of_fractions,
                can_warn: engine.cluster.is_none(),
            },
            definitions: Some(engine.definitions()),
            state: Arc::new(state),
            pinned: Arc::default(),
            queried: Arc::default(),
            views_opened: Arc::default(),
            expanded: Arc::default(),
        }
    }

    /// The same statement, free to see newer versions.
    pub fn afresh(&self) -> Self {
        Self::new(&self.engine, &self.job)
    }

    /// The same statement, with some of DataFusion's options changed.
    pub fn with_options(&self, change: impl FnOnce(&mut ConfigOptions)) -> Self {
        let mut context = self.clone();
        change(Arc::make_mut(&mut context.state).config_mut().options_mut());
        context
    }

    /// The same statement, for a view or a condition that is stored in the lake, and so means the same in every session.
    pub fn for_stored(&self) -> Self {
        let conventions = Conventions { can_warn: self.conventions.can_warn, ..Conventions::default() };
        Self { conventions, definitions: None, ..self.clone() }
    }

    /// The same statement, for work on the lake itself: no temporary table or view hides a name from it.
    pub fn apart_from_session(&self) -> Self {
        let engine = self.engine.fork();
        engine.settings.lock().zone = None;
        Self::new(&Arc::new(engine), &self.job).for_stored()
    }

    /// The version of each table that the statement has seen, in the order of their folders.
    pub fn pinned(&self) -> Vec<Arc<Snapshot>> {
        let mut pinned: Vec<Arc<Snapshot>> = self.pinned.lock().values().cloned().collect();
        pinned.sort_by_key(|snapshot| snapshot.table.folder.url().clone());
        pinned
    }

    pub fn variables(&self) -> Option<&Variables> {
        self.definitions.as_deref().map(|definitions| &definitions.variables)
    }

    /// `None` is UTC.
    pub fn zone(&self) -> Option<Tz> {
        parse_zone(self.conventions.zone.as_deref()?).ok()
    }

    /// A macro's text, and whether it is temporary. `name` is in lower case.
    pub async fn macro_text(&self, name: &str) -> Result<Option<(String, bool)>> {
        match self.definitions.as_ref().and_then(|definitions| definitions.macros.get(name)) {
            Some(text) => Ok(Some((text.clone(), true))),
            None => Ok(self.catalog().stored_macro(name).await?.map(|text| (text, false))),
        }
    }

    pub async fn macro_names(&self) -> Result<BTreeSet<String>> {
        let temporary = self.definitions.iter().flat_map(|definitions| definitions.macros.keys().cloned());
        Ok(self.catalog().stored_macro_names().await?.into_iter().chain(temporary).collect())
    }

    pub fn catalog(&self) -> &Catalog {
        self.engine.catalog()
    }

    pub fn pin(&self, snapshot: Arc<Snapshot>) -> Arc<Snapshot> {
        self.pinned.lock().entry(snapshot.table.folder.url().clone()).or_insert(snapshot).clone()
    }

    /// Whether any table that the statement has seen has changed since.
    pub async fn is_outdated(&self) -> bool {
        for snapshot in self.pinned() {
            if snapshot
                .refresh()
                .await
                .is_ok_and(|latest| latest.is_none_or(|latest| latest.version != snapshot.version))
            {
                return true;
            }
        }
        false
    }

    /// Notes that what the statement writes may depend on any of this table's segments.
    pub fn note_queried(&self, snapshot: &Snapshot) {
        self.queried.lock().insert(snapshot.table.folder.url().clone(), None);
    }

    /// The latest version of a table, for a query whose rows the statement may write.
    pub fn scan_for_query(&self, latest: &Snapshot) -> SegmentTable {
        let url = latest.table.folder.url().clone();
        let fresh = self.engine.cluster.is_none().then(ReadLog::default);
        let log = self.queried.lock().entry(url).or_insert(fresh).clone();
        self.scan(latest).logged_in(log.unwrap_or_default())
    }

    /// What a write to `table` has relied on through its queries.
    pub fn reads_of(&self, table: &Table) -> Reads {
        match self.queried.lock().get(table.folder.url()) {
            None => Reads::Nothing,
            Some(Some(log)) => Reads::Segments(log.reach()),
            Some(None) => Reads::Everything,
        }
    }

    pub fn scan(&self, snapshot: &Snapshot) -> SegmentTable {
        SegmentTable::of(snapshot, self.switches.scan, &self.job)
    }

    pub async fn target(&self, table: &TableRef) -> Result<Target> {
        let name = match table {
            TableRef::Path(path) => return self.target_at(self.catalog().table_at(path, None)?).await,
            TableRef::Named(name) => name,
        };
        match self.catalog().find(name).await? {
            (resolved, Some(Object::View { .. })) => {
                bail!("{} is a view, and this needs a table", resolved.name)
            }
            (resolved, Some(Object::Table { snapshot, .. })) => {
                let base = self.pin(snapshot);
                Ok(Target { table: base.table.clone(), base: Some(base), resolved: Some(resolved) })
            }
            (resolved, None) => Ok(Target {
                table: self.catalog().table_in(&resolved)?,
                base: None,
                resolved: Some(resolved),
            }),
        }
    }

    pub async fn target_at(&self, table: Table) -> Result<Target> {
        let base = self.catalog().latest(&table).await?.map(|snapshot| self.pin(snapshot));
        Ok(Target { table, base, resolved: None })
    }

    /// The latest version of a table that must exist.
    pub async fn snapshot(&self, table: &TableRef) -> Result<Arc<Snapshot>> {
        match self.target(table).await?.base {
            Some(base) => Ok(base),
            None => Err(self.not_found(table).await),
        }
    }

    pub async fn not_found(&self, table: &TableRef) -> crate::Error {
        match table {
            TableRef::Named(name) => self.catalog().not_found(name).await,
            TableRef::Path(path) => {
                invalid!("there is no Delta table at '{path}': it has no _delta_log with a commit")
            }
        }
    }
}

impl Target {
    pub fn of(base: &Arc<Snapshot>) -> Self {
        Self { table: base.table.clone(), base: Some(base.clone()), resolved: None }
    }
    /// Refuses to start a table in a folder that holds other things: `DROP TABLE` and `VACUUM`
    /// would take them. What a failed or racing write leaves behind is no obstacle.
    pub async fn check_vacant(&self) -> Result<()> {
        if self.base.is_some() {
            return Ok(());
        }
        let is_ours = |path: &str| {
            let name = path.rsplit('/').next().unwrap_or(path);
            ["_delta_log/", "_lakesh/index/", "_lakesh/manifests/", "_change_data/", Turn::PATH, GUARD_PATH]
                .iter()
                .any(|folder| path.starts_with(folder))
                || Attachment::ALL.iter().any(|kind| path.starts_with(kind.folder))
                || name
                    .strip_prefix("part-")
                    .and_then(|name| name.strip_suffix(".parquet"))
                    .is_some_and(|id| uuid::Uuid::try_parse(id).is_ok())
                || (name.starts_with('.') && name.ends_with(".tmp"))
        };
        let files = self.table.folder.list("").await?;
        if self.table.folder.is_remote() && dropping::mark_in(&self.table, &files).await?.is_some() {
            bail!(
                "{0} is still being dropped; if that was cut short, run DROP TABLE {0} again",
                self.table.quoted
            );
        }
        let foreign: Vec<&str> =
            files.iter().map(|file| file.path.as_str()).filter(|path| !is_ours(path)).collect();
        if !foreign.is_empty() {
            bail!(
                "cannot create {} in {}, which holds other files ({}); choose another name or place",
                self.table,
                self.table.folder,
                some_of(foreign)
            );
        }
        // A name whose LOCATION has vanished is free, and its entry must not shadow the new table.
        match &self.resolved {
            Some(resolved) => resolved.forget_lost_location().await,
            None => Ok(()),
        }
    }
}
