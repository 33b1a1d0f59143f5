//! Schemas, each a folder `NAME.db` in the lake.

use super::entry::discard;
use super::lookup::Catalog;
use super::names::{self, OWN_FOLDER, SCHEMA_SUFFIX};
use crate::error::{Result, bail, did_you_mean, invalid};
use crate::job::Job;
use crate::storage::Folder;
use crate::table::schema::{position_of, same_name};

const SCHEMA_FILE: &str = "_lakesh/schema.json";

impl Catalog {
    /// The schemas besides the top level, sorted.
    pub async fn schemas(&self) -> Result<Vec<String>> {
        self.schemas_where(|_| true).await
    }

    async fn schemas_where(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for folder in self.lake.children().await?.0 {
            let Some(name) = folder.strip_suffix(SCHEMA_SUFFIX).filter(|name| is_wanted(name)) else {
                continue;
            };
            // In a bucket, a dropped schema may leave a folder with no file.
            if !self.lake.is_remote()
                || self.lake.head(&format!("{folder}/{SCHEMA_FILE}")).await?.is_some()
                || !self.lake.list(&folder).await?.is_empty()
            {
                names.push(name.to_owned());
            }
        }
        names.sort();
        Ok(names)
    }

    /// A schema as the lake spells it, or `None` if there is no such schema.
    pub async fn find_schema(&self, typed: &str) -> Result<Option<String>> {
        let names = self.schemas_where(|name| same_name(name, typed)).await?;
        Ok(position_of(names.iter().map(String::as_str), typed).map(|at| names[at].clone()))
    }

    pub(super) async fn schema(&self, typed: Option<&str>) -> Result<(Option<String>, Folder)> {
        let Some(typed) = typed else { return Ok((None, self.lake.clone())) };
        match self.find_schema(typed).await? {
            Some(name) => Ok((Some(name.clone()), self.lake.child(&format!("{name}{SCHEMA_SUFFIX}"))?)),
            None if crate::sql::is_top_level(typed) => Ok((None, self.lake.clone())),
            None if names::is_system(typed) => bail!("the tables of {typed} can only be queried"),
            None => Err(invalid!(
                "there is no schema {typed}; CREATE SCHEMA makes one{}",
                did_you_mean(typed, self.schemas().await?)
            )
            .about(typed)),
        }
    }

    pub async fn create_schema(&self, name: &str) -> Result<()> {
        names::check_schema(name)?;
        // An object store has no empty folders, so a schema holds at least this file.
        self.lake.set(&format!("{name}{SCHEMA_SUFFIX}/{SCHEMA_FILE}"), Some("{}".into())).await
    }

    /// Removes a schema that holds nothing but lakesh's own files.
    pub async fn drop_schema(&self, name: &str, job: &Job) -> Result<()> {
        let (_, folder) = self.schema(Some(name)).await?;
        let names = self.names_among(&folder, folder.occupied_folders().await?).await?;
        let (_, files) = folder.children().await?;
        if !names.is_empty() || !files.is_empty() {
            bail!(
                "the schema {name} still holds {}; drop them first",
                crate::error::some_of(names.iter().chain(&files))
            );
        }
        if !folder.is_remote() {
            return discard(&self.lake, folder.name(), job).await;
        }
        let others = folder
            .list(OWN_FOLDER)
            .await?
            .into_iter()
            .map(|file| file.path)
            .filter(|path| path != SCHEMA_FILE);
        folder.delete_all(others.collect()).await?;
        job.begin_commit()?;
        folder.set(SCHEMA_FILE, None).await
    }
}
