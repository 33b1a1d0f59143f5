//! Power cuts, on a model of a disk that keeps only what was synced.
//!
//! A file keeps the bytes that it had when it was last synced, and a folder the names that it had.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use lakesh::Surroundings;
use parking_lot::Mutex;

use super::lab::{Claim, Lab, prepare};
use super::{cases, is_long, sum_over};
use crate::support::{Dice, Image, Scratch, Sql};

#[derive(Default)]
struct Platter {
    /// By inode, which a file keeps when it is renamed.
    files: HashMap<u64, Bytes>,
    /// Each name with its bytes, or with none if it is a folder.
    folders: HashMap<PathBuf, Vec<(PathBuf, Option<Bytes>)>>,
}

impl Platter {
    /// A path can vanish between its sync and this call.
    fn sync(&mut self, path: &Path) -> Option<()> {
        let metadata = path.metadata().ok()?;
        if metadata.is_file() {
            self.files.insert(metadata.ino(), std::fs::read(path).ok()?.into());
            return Some(());
        }
        let entries = path.read_dir().ok()?.flatten().filter_map(|entry| {
            let metadata = entry.metadata().ok()?;
            Some((
                entry.path(),
                metadata.is_file().then(|| self.files.get(&metadata.ino()).cloned().unwrap_or_default()),
            ))
        });
        self.folders.insert(path.to_owned(), entries.collect());
        Some(())
    }

    /// What a power cut would leave of the lake.
    fn image(&self, lake: &Path) -> Image {
        let (mut image, mut folders) = (Image::default(), vec![lake.parent().unwrap()]);
        while let Some(folder) = folders.pop() {
            for (path, bytes) in
                self.folders.get(folder).into_iter().flatten().filter(|(path, _)| path.starts_with(lake))
            {
                match bytes {
                    Some(bytes) => {
                        _ = image
                            .0
                            .insert(path.strip_prefix(lake).unwrap().to_str().unwrap().into(), bytes.clone())
                    }
                    None => folders.push(path),
                }
            }
        }
        image
    }
}

#[test]
fn a_power_cut_loses_no_commit_that_was_acknowledged() {
    let cuts = sum_over(&cases::all(), |number, case| {
        let lab = Lab::new(Scratch::new(), case);
        let (scratch, lake) = (&lab.scratch, lab.scratch.root().canonicalize().unwrap().join("lake"));
        let record = Arc::new(Mutex::new((Platter::default(), Vec::new())));
        let recorder = record.clone();
        let on_sync = move |path: &Path| {
            let (platter, images) = &mut *recorder.lock();
            platter.sync(path);
            images.push(platter.image(&lake));
        };
        scratch.restore(&Image::default());
        let session =
            scratch.session_in(Surroundings { on_sync: Some(Arc::new(on_sync)), ..Surroundings::default() });
        prepare(scratch, &session, &case.setup);
        let before = record.lock().1.len().saturating_sub(1);
        session.rows(&lab.statement);
        let mut images = record.lock().1.split_off(before);
        images.dedup();
        // Names are random, so this run's are not those that the lab knows.
        let (first, last) = (images[0].clone(), images.pop().unwrap());
        let written = scratch.image();
        assert!(
            first.0.keys().all(|path| written.0.contains_key(path) == last.0.contains_key(path)),
            "{}: a deleted file comes back",
            lab.statement
        );
        scratch.restore(&last);
        lab.judge_versions(Claim::Done, "a power cut after the answer");
        let chosen = if is_long() { images } else { Vec::from_iter(Dice(number as u64).pick(&images)) };
        for (at, image) in chosen.iter().enumerate() {
            scratch.restore(image);
            lab.judge_versions(Claim::Unknown, &format!("power cut {at}"));
        }
        chosen.len() + 1
    });
    println!("{cuts} power cuts");
}
