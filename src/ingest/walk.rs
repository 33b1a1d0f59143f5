//! Searches the disk for the paths that match a glob.
//!
//! The `glob` crate matches each name here. Its own search panics in a folder that has any name which is
//! not UTF-8.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use glob::{MatchOptions, Pattern};

use crate::error::{Result, bail, invalid};

pub const WILDCARDS: [char; 3] = ['*', '?', '['];

/// One step down from a folder.
enum Step<'a> {
    Literal(Component<'a>),
    Matching(Pattern),
    /// `**`. It follows links, but none that leads back to a folder above it.
    AnyFolders,
}

pub struct Found {
    pub path: PathBuf,
    pub is_folder: bool,
}

/// The files and folders that match, in order. A wildcard passes over the names that start with a dot.
pub fn walk(pattern: &str) -> Result<Vec<Found>> {
    let step = |part| {
        Ok(match Component::as_os_str(part).to_str() {
            Some("**") => Step::AnyFolders,
            Some(text) if text.contains(WILDCARDS) => Step::Matching(Pattern::new(text)?),
            _ => Step::Literal(part),
        })
    };
    let parts = Path::new(pattern).components().filter(|part| *part != Component::CurDir);
    let steps: Result<Vec<Step<'_>>, glob::PatternError> = parts.map(step).collect();
    let steps = steps.map_err(|cause| invalid!("'{pattern}' is not a glob: {}", cause.msg))?;
    let mut found = Vec::new();
    descend(Path::new(""), &steps, &mut found)
        .map_err(|it| it.context(format!("cannot search for '{pattern}'")))?;
    found.retain(|it| it.is_folder || !pattern.ends_with('/'));
    if steps.iter().any(|step| matches!(step, Step::AnyFolders)) {
        found.sort_by(|a, b| a.path.cmp(&b.path));
        found.dedup_by(|a, b| a.path == b.path);
    }
    if let Some(odd) = found.iter().find(|it| it.path.to_str().is_none()) {
        bail!("'{pattern}' matches {}, whose name is not UTF-8; rename it", odd.path.display());
    }
    Ok(found)
}

fn descend(from: &Path, steps: &[Step<'_>], found: &mut Vec<Found>) -> Result<()> {
    match steps {
        [] if from.symlink_metadata().is_ok() => {
            found.push(Found { path: from.into(), is_folder: from.is_dir() })
        }
        [] => {}
        [Step::Literal(part), rest @ ..] => descend(&from.join(part), rest, found)?,
        [Step::Matching(pattern)] => found.extend(children(from, pattern)?),
        [Step::Matching(pattern), rest @ ..] => {
            for child in children(from, pattern)?.iter().filter(|child| child.is_folder) {
                descend(&child.path, rest, found)?;
            }
        }
        [Step::AnyFolders, ..] if closes_a_loop(from) => {}
        [Step::AnyFolders, rest @ ..] => {
            descend(from, rest, found)?;
            let any_name = Pattern::new("*").unwrap_or_default();
            for child in children(from, &any_name)?.iter().filter(|child| child.is_folder) {
                descend(&child.path, steps, found)?;
            }
        }
    }
    Ok(())
}

fn closes_a_loop(folder: &Path) -> bool {
    let real = |path: &Path| Path::new(".").join(path).canonicalize().ok();
    let leads_back =
        |target: PathBuf| folder.ancestors().skip(1).any(|above| real(above).as_ref() == Some(&target));
    folder.is_symlink() && real(folder).is_some_and(leads_back)
}

/// In order of their names.
fn children(folder: &Path, pattern: &Pattern) -> Result<Vec<Found>> {
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let failed = |cause| invalid!("cannot list {}: {cause}", Path::new(".").join(folder).display());
    let entries = match Path::new(".").join(folder).read_dir() {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(Vec::new());
        }
        entries => entries.map_err(failed)?,
    };
    let mut found = Vec::new();
    for entry in entries {
        let entry = entry.map_err(failed)?;
        let name = entry.file_name();
        if pattern.matches_with(&name.to_string_lossy(), options) {
            let path = folder.join(name);
            let is_plain_file = entry.file_type().is_ok_and(|kind| kind.is_file());
            found.push(Found { is_folder: !is_plain_file && path.is_dir(), path });
        }
    }
    found.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
    Ok(found)
}
