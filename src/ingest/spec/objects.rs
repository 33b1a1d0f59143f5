//! The `inputSource` types that read objects in a bucket: `s3`, `azure`, `azureStorage` and `google`.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use regex::Regex;

use super::node::Node;
use crate::error::{Context, Result, bail, invalid};
use crate::ingest::Input;
use crate::storage::{FileInfo, Folder, Location, Stores};

/// They would choose another server or other credentials than the environment does.
const CONNECTION_KEYS: [&str; 4] = ["properties", "endpointConfig", "clientConfig", "proxyConfig"];

/// Its objects are found when the task runs.
#[derive(Debug)]
pub struct ObjectSource {
    addresses: Vec<Address>,
    /// Whether each address stands for all the keys that start with it.
    are_prefixes: bool,
    glob: Option<Regex>,
    /// Where in the spec the addresses are.
    spec_path: String,
}

/// One of the `uris`, `prefixes` or `objects`, split at its last slash.
#[derive(Debug)]
struct Address {
    folder: Location,
    /// The start of the path that `objectGlob` is matched against. It is empty or ends with a slash.
    folder_path: String,
    name: String,
}

impl ObjectSource {
    /// `scheme` is that of the type's URIs.
    pub(super) fn from_spec(node: &Node<'_>, scheme: &str, stores: &Stores) -> Result<Self> {
        refuse_unsupported(node)?;
        let mut given = Vec::new();
        for key in ["uris", "prefixes", "objects"] {
            if !node.get(key).items()?.is_empty() {
                given.push(key);
            }
        }
        let [key] = given[..] else { bail!("{} needs exactly one of uris, prefixes and objects", node.path) };
        let mut addresses = Vec::new();
        for item in node.get(key).items()? {
            let (bucket, path) =
                if key == "objects" { split_object(&item)? } else { split_uri(&item, scheme)? };
            let address = Address::new(scheme, bucket, &path, stores).context(|| &item.path)?;
            if address.name.is_empty() && key != "prefixes" {
                bail!("{} names a folder; list it under prefixes", item.path);
            }
            addresses.push(address);
        }
        let glob_node = node.get("objectGlob");
        let glob = glob_node.text()?.filter(|glob| !glob.trim().is_empty());
        let glob =
            glob.map(|glob| java_glob(glob).ok_or_else(|| invalid!("{} is not a glob", glob_node.path)));
        Ok(Self {
            addresses,
            are_prefixes: key == "prefixes",
            glob: glob.transpose()?,
            spec_path: node.get(key).path,
        })
    }

    /// As in Druid, an object that is named twice is read twice.
    pub async fn inputs(&self, stores: &Arc<Stores>) -> Result<Vec<Input>> {
        let mut objects = Vec::new();
        for address in &self.addresses {
            let folder = Folder::at(address.folder.clone(), stores)?;
            let files = self.files_at(address, &folder).await?;
            objects.extend(files.into_iter().map(|file| (folder.clone(), file)));
        }
        match (objects.is_empty(), &self.glob) {
            (true, Some(_)) => bail!(
                "no object of {} matches the objectGlob. It must match the whole path, as **.json does",
                self.spec_path
            ),
            (true, None) => bail!("there is no object under {}, or only empty ones", self.spec_path),
            (false, _) => objects.retain(|(_, file)| file.size > 0),
        }
        Input::objects(objects).await
    }

    async fn files_at(&self, address: &Address, folder: &Folder) -> Result<Vec<FileInfo>> {
        let is_wanted = |path: &str| {
            self.glob.as_ref().is_none_or(|glob| glob.is_match(&format!("{}{path}", address.folder_path)))
        };
        if self.are_prefixes {
            let mut files = folder.list_starting_with(&address.name).await?;
            files.retain(|file| file.size > 0 && is_wanted(&file.path));
            return Ok(files);
        }
        if !is_wanted(&address.name) {
            return Ok(Vec::new());
        }
        let missing = || invalid!("there is no object {folder}/{}", address.name);
        Ok(vec![folder.head(&address.name).await?.ok_or_else(missing)?])
    }
}

impl Address {
    fn new(scheme: &str, bucket: &str, path: &str, stores: &Stores) -> Result<Self> {
        if bucket.contains(['/', '@']) {
            bail!("'{bucket}' is not a bucket's name");
        }
        let (root, key) = match scheme {
            // Here the "bucket" is an account, and the path starts with the container.
            "azureStorage" => {
                let (container, key) = path.split_once('/').unwrap_or((path, ""));
                (format!("abfss://{container}@{bucket}.dfs.core.windows.net"), key)
            }
            _ => (format!("{scheme}://{bucket}"), path),
        };
        let (folder_key, name) = key.rsplit_once('/').unwrap_or(("", key));
        let folder = stores.locate(&format!("{root}/{folder_key}"))?;
        stores.admit(&folder)?;
        let mut folder_path = path[..path.len() - name.len()].to_owned();
        if !folder_path.is_empty() && !folder_path.ends_with('/') {
            folder_path.push('/');
        }
        Ok(Self { folder, folder_path, name: name.to_owned() })
    }
}

fn refuse_unsupported(node: &Node<'_>) -> Result<()> {
    for setting in CONNECTION_KEYS.map(|key| node.get(key)) {
        if !setting.is_absent() && !setting.json.as_object().is_some_and(|keys| keys.is_empty()) {
            bail!(
                "{} is not supported; lakesh takes credentials and endpoints from its environment's variables",
                setting.path
            );
        }
    }
    if !node.get("systemFields").items()?.is_empty() {
        node.get("systemFields").refuse()?;
    }
    if !node.get("filter").is_absent() {
        bail!("{} is not supported; use objectGlob", node.get("filter").path);
    }
    Ok(())
}

/// The bucket and the path of an entry in `objects`. The path has no escapes.
fn split_object<'a>(item: &Node<'a>) -> Result<(&'a str, String)> {
    let bucket = item.get("bucket").required_text()?;
    let path = item.get("path").required_text()?;
    Ok((bucket.trim_end_matches('/'), path.strip_prefix('/').unwrap_or(path).to_owned()))
}

/// The bucket and the path of a URI, with its `%` escapes decoded.
fn split_uri<'a>(item: &Node<'a>, scheme: &str) -> Result<(&'a str, String)> {
    let parts = item.required_text()?.split_once("://");
    let Some((_, rest)) = parts.filter(|(own, _)| own.eq_ignore_ascii_case(scheme)) else {
        bail!("{} must start with {scheme}://", item.path);
    };
    if rest.contains(['?', '#']) {
        bail!("{} has a ? or a #; in a key, write them as %3F and %23", item.path);
    }
    let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
    let path = percent_decode_str(path).decode_utf8();
    Ok((bucket, path.map_err(|_| invalid!("{} has an escape that is not UTF-8", item.path))?.into_owned()))
}

/// A glob as Java's `PathMatcher` reads it, or `None` if it is malformed. Unlike in the `glob` crate,
/// `**` may stand anywhere, and `{a,b}` is a choice.
fn java_glob(glob: &str) -> Option<Regex> {
    let literal = |c: char| regex::escape(c.encode_utf8(&mut [0; 4]));
    let mut pattern = String::new();
    let mut chars = glob.chars().peekable();
    let mut is_in_choice = false;
    while let Some(c) = chars.next() {
        match c {
            '\\' => pattern += &literal(chars.next()?),
            '*' if chars.next_if_eq(&'*').is_some() => pattern += ".*",
            '*' => pattern += "[^/]*",
            '?' => pattern += "[^/]",
            '[' => {
                pattern += if chars.next_if_eq(&'!').is_some() { "[[^/]&&[^" } else { "[[^/]&&[" };
                while chars.next_if_eq(&']').is_none() {
                    let member = chars.next()?;
                    pattern += &if member == '-' { "-".to_owned() } else { literal(member) };
                }
                pattern += "]]";
            }
            '{' if is_in_choice => return None,
            '{' => {
                is_in_choice = true;
                pattern += "(?:";
            }
            ',' if is_in_choice => pattern += "|",
            '}' if is_in_choice => {
                is_in_choice = false;
                pattern += ")";
            }
            _ => pattern += &literal(c),
        }
    }
    Regex::new(&format!("^{pattern}$")).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_as_in_java() {
        for (glob, matching, other) in [
            ("**.json", "a/b/c.json", "a/b/cxjson"),
            ("*.json", "c.json", "a/c.json"),
            ("a?b", "a.b", "a/b"),
            ("**.{json,csv}", "a/b.csv", "a/b.json,csv"),
            ("[a-c^]", "^", "d"),
            ("a[!x]b", "ayb", "a/b"),
            (r"\*,}", "*,}", "a,}"),
        ] {
            let regex = java_glob(glob).unwrap();
            assert!(regex.is_match(matching) && !regex.is_match(other), "{glob}");
        }
        for glob in ["[a", "[]", "{a", "{a,{b}}", "a\\", "[z-a]"] {
            assert!(java_glob(glob).is_none(), "{glob}");
        }
    }
}
