//! The macros that are stored in the lake: a file `_lakesh/macros/<name>.sql` with `(parameters) AS expression`.
//!
//! Names are in lower case, and have passed [`crate::sql::is_macro_name`].

use super::lookup::Catalog;
use super::names::OWN_FOLDER;
use crate::error::{Result, damaged};
use crate::storage::Folder;

impl Catalog {
    fn macro_folder(&self) -> Result<Folder> {
        self.lake.child(OWN_FOLDER)?.child("macros")
    }

    pub async fn stored_macro(&self, name: &str) -> Result<Option<String>> {
        let Some(bytes) = self.macro_folder()?.get(&format!("{name}.sql")).await? else { return Ok(None) };
        let text = String::from_utf8(bytes.into());
        text.map(Some).map_err(|_| damaged!("the file of the macro {name} is not UTF-8; drop the macro"))
    }

    pub async fn stored_macro_names(&self) -> Result<Vec<String>> {
        let (_, files) = self.macro_folder()?.children().await?;
        Ok(files.iter().filter_map(|file| Some(file.strip_suffix(".sql")?.to_owned())).collect())
    }

    /// Returns false if there is one already and `replace` is not set.
    pub async fn store_macro(&self, name: &str, text: String, replace: bool) -> Result<bool> {
        let path = format!("{name}.sql");
        if replace {
            self.macro_folder()?.set(&path, Some(text.into())).await.map(|()| true)
        } else {
            self.macro_folder()?.put_new(&path, text.into()).await
        }
    }

    pub async fn drop_macro(&self, name: &str) -> Result<()> {
        self.macro_folder()?.set(&format!("{name}.sql"), None).await
    }
}
