//! What names mean in a lake.
//!
//! The folders are the catalog: a table is `LAKE/t`, and a schema is `LAKE/db.db`. Only what has no
//! folder of its own, a view or a table with a `LOCATION`, has an entry under `_lakesh/catalog`.

mod journal;
mod names;
mod place;
mod schemas;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub use journal::{LoadRecord, Record, RecordId, TaskRecord};
pub use names::SYSTEM_SCHEMAS;
pub use place::{Entry, Place};

use crate::error::{Result, bail, did_you_mean, invalid};
use crate::sql::{Name, TableRef};
use crate::storage::{Cache, Folder, Stores};
use crate::table::schema::position_of;
use crate::table::{Snapshot, Table};
use crate::time::Clock;

/// In the lake and in each schema, the folder for what is not a table.
const OWN_FOLDER: &str = "_lakesh";
const SCHEMA_SUFFIX: &str = ".db";

/// What a name stands for.
#[derive(Clone, Debug)]
pub enum Object {
    Table { snapshot: Arc<Snapshot>, is_external: bool },
    View { text: String, is_temporary: bool },
}

/// A table's folder and name.
type TableKey = (url::Url, Arc<str>);

pub struct Catalog {
    lake: Folder,
    cache: Cache,
    pub clock: Clock,
    /// The last version seen of each table. It is refreshed before each use.
    snapshots: Arc<Mutex<HashMap<TableKey, Arc<Snapshot>>>>,
    /// Where tables in the lake's own folders were last found, by name as typed.
    places: Arc<Mutex<HashMap<Name, Place>>>,

    /// The name and text of each temporary view, by name in lower case.
    temporary_views: Mutex<HashMap<String, (String, String)>>,
}

impl Catalog {
    pub fn new(lake: Folder, cache: Cache, clock: Clock) -> Self {
        Self {
            lake,
            cache,
            clock,
            snapshots: Arc::default(),
            places: Arc::default(),

            temporary_views: Mutex::default(),
        }
    }

    /// The same lake and caches, without the temporary views.
    pub fn fork(&self) -> Self {
        let (snapshots, places) = (self.snapshots.clone(), self.places.clone());
        Self { snapshots, places, ..Self::new(self.lake.clone(), self.cache.clone(), self.clock.clone()) }
    }

    /// The name and text of each.
    pub fn temporary_views(&self) -> Vec<(String, String)> {
        self.temporary_views.lock().values().cloned().collect()
    }

    pub fn stores(&self) -> &Arc<Stores> {
        self.lake.stores()
    }

    /// With no `name`, it is called after its folder.
    fn table(&self, name: Option<&Name>, folder: Folder) -> Table {
        let (name, quoted) = match name {
            Some(name) => (name.to_string(), name.quoted()),
            None => (folder.name().to_owned(), format!("delta.`{}`", folder.to_string().replace('`', "``"))),
        };
        Table {
            name: name.into(),
            quoted: quoted.into(),

            folder,
            cache: self.cache.clone(),
            clock: self.clock.clone(),
        }
    }

    /// The table in the lake's own folder for a name.
    pub fn table_in(&self, place: &Place) -> Result<Table> {
        let folder = place.folder.child(&place.name.name)?;
        names::check_path(&folder.to_string())?;
        Ok(self.table(Some(&place.name), folder))
    }

    /// The table at any path.
    pub fn table_at(&self, location: &str, name: Option<&Name>) -> Result<Table> {
        let folder = self.stores().folder(location)?;
        names::check_path(&folder.to_string())?;
        Ok(self.table(name, folder))
    }

    /// A handle that lends the store and the cache to files that are in no table.
    pub fn host(&self) -> Table {
        self.table(None, self.lake.clone())
    }

    pub async fn latest(&self, table: &Table) -> Result<Option<Arc<Snapshot>>> {
        let key = (table.folder.url().clone(), table.name.clone());
        let known = self.snapshots.lock().get(&key).cloned();
        let latest = match known {
            Some(known) => known.refresh().await?,
            None => table.load().await?,
        };
        match &latest {
            Some(latest) => self.snapshots.lock().insert(key, latest.clone()),
            None => self.snapshots.lock().remove(&key),
        };
        Ok(latest)
    }

    pub fn is_temporary(&self, table: &TableRef) -> bool {
        matches!(table, TableRef::Named(Name { schema: None, name }) if self.temporary_views.lock().contains_key(&name.to_lowercase()))
    }

    /// With no text, drops the view.
    pub fn set_temporary_view(&self, name: &str, text: Option<String>) {
        let mut views = self.temporary_views.lock();
        views.remove(&name.to_lowercase());
        views.extend(text.map(|text| (name.to_lowercase(), (name.to_owned(), text))));
    }

    /// Where a name is or would be, and what is there.
    pub async fn find(&self, typed: &Name) -> Result<(Place, Option<Object>)> {
        let temporary = self.temporary_views.lock().get(&typed.name.to_lowercase()).cloned();
        if let Some((name, text)) = temporary.filter(|_| typed.schema.is_none()) {
            let place = Place { name: Name { schema: None, name }, folder: self.lake.clone() };
            return Ok((place, Some(Object::View { text, is_temporary: true })));
        }
        let known = self.places.lock().get(typed).cloned();
        if let Some(place) = known
            && let Some(snapshot) = self.latest(&self.table_in(&place)?).await?
        {
            return Ok((place, Some(Object::Table { snapshot, is_external: false })));
        }
        let (place, is_listed) = self.place_of(typed).await?;
        let object = if is_listed { self.object_at(&place).await? } else { None };
        if let Some(Object::Table { is_external: false, .. }) = object {
            self.places.lock().insert(typed.clone(), place.clone());
        }
        Ok((place, object))
    }

    /// Also returns whether the lake lists the name.
    async fn place_of(&self, typed: &Name) -> Result<(Place, bool)> {
        names::check(&typed.name)?;
        let (schema, folder) = self.schema(typed.schema.as_deref()).await?;
        let names = self.names_in(&folder).await?;
        let spelt = position_of(names.iter().map(String::as_str), &typed.name).map(|at| &names[at]);
        Ok((
            Place { name: Name { schema, name: spelt.unwrap_or(&typed.name).clone() }, folder },
            spelt.is_some(),
        ))
    }

    /// Where a table is or would be, without reading its log.
    pub async fn locate(&self, table: &TableRef) -> Result<Table> {
        let place = match table {
            TableRef::Path(path) => return self.table_at(path, None),
            TableRef::Named(name) => self.place_of(name).await?.0,
        };
        match place.read_entry().await? {
            None if !self.is_temporary(table) => self.table_in(&place),
            Some(Entry::Location(address)) => self.table_at(&address, Some(&place.name)),
            _ => bail!("{} is a view, and this needs a table", place.name),
        }
    }

    async fn object_at(&self, place: &Place) -> Result<Option<Object>> {
        let (table, is_external) = match place.read_entry().await? {
            Some(Entry::View(text)) => return Ok(Some(Object::View { text, is_temporary: false })),
            Some(Entry::Location(address)) => (self.table_at(&address, Some(&place.name))?, true),
            None => (self.table_in(place)?, false),
        };
        // A table whose files are gone counts as dropped, so that its name is free again.
        Ok(self.latest(&table).await?.map(|snapshot| Object::Table { snapshot, is_external }))
    }

    /// The names that may be tables or views in a schema's folder, sorted.
    async fn names_in(&self, folder: &Folder) -> Result<Vec<String>> {
        let (mut names, _) = folder.children().await?;
        if names.iter().any(|name| name == OWN_FOLDER) {
            let (_, entries) = folder.child(OWN_FOLDER)?.child("catalog")?.children().await?;
            names.extend(entries.iter().filter_map(|file| Some(file.strip_suffix(".json")?.to_owned())));
        }
        names.retain(|name| names::check(name).is_ok());
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// The places in one schema that may hold a table or view.
    pub async fn places_in(&self, schema: Option<&str>) -> Result<Vec<Place>> {
        let (schema, folder) = self.schema(schema).await?;
        let mut names = self.names_in(&folder).await?;
        if schema.is_none() {
            let temporary = self.temporary_views.lock();
            names.retain(|name| !temporary.contains_key(&name.to_lowercase()));
            names.extend(temporary.values().map(|(name, _)| name.clone()));
            names.sort();
        }
        Ok(names
            .into_iter()
            .map(|name| Place { name: Name { schema: schema.clone(), name }, folder: folder.clone() })
            .collect())
    }

    pub async fn all_places(&self) -> Result<Vec<Place>> {
        let mut places = self.places_in(None).await?;
        for schema in self.schemas().await? {
            places.extend(self.places_in(Some(&schema)).await?);
        }
        Ok(places)
    }

    /// What is at one of the places that this catalog listed.
    pub async fn object(&self, place: &Place) -> Result<Option<Object>> {
        if self.is_temporary(&TableRef::Named(place.name.clone())) {
            return Ok(self.find(&place.name).await?.1);
        }
        self.object_at(place).await
    }

    /// The error for a name that means nothing.
    pub async fn not_found(&self, name: &Name) -> crate::Error {
        let places = self.places_in(name.schema.as_deref()).await.unwrap_or_default();
        let mut hint = did_you_mean(
            &name.name,
            places.iter().map(|place| &place.name.name).filter(|other| **other != name.name),
        );
        if self.stores().fence().is_none() && std::path::Path::new(&name.name).is_file() {
            hint = format!(". To read the file, put its name in single quotes: '{}'", name.name);
        } else if hint.is_empty() {
            hint = "; SHOW TABLES lists those there are".into();
        }
        invalid!("there is no table {name} in the lake {}{hint}", self.lake)
            .about(&name.name)
            .blame(|culprit| culprit.is_table = true)
    }
}
