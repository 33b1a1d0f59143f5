//! What can be found in a lake, and what each version of its table `t` reads as.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::delta_rs;
use crate::support::{Scratch, Sql};

/// A file's bytes, its values if it is Parquet, and the content of each zstd frame in it.
fn decodings(bytes: Bytes) -> Vec<Vec<u8>> {
    let mut found = vec![bytes.to_vec()];
    if bytes.starts_with(b"PAR1") && bytes.ends_with(b"PAR1") {
        let reader = ParquetRecordBatchReaderBuilder::try_new(bytes.clone()).unwrap().build().unwrap();
        found.push(delta_rs::lines(&reader.map(Result::unwrap).collect::<Vec<_>>()).concat().into());
    }
    for start in memchr::memmem::find_iter(&bytes, &[0x28, 0xb5, 0x2f, 0xfd]) {
        let mut content = Vec::new();
        let mut frame = zstd::Decoder::new(&bytes[start..]).unwrap().single_frame();
        found.extend(std::io::copy(&mut frame, &mut content).ok().map(|_| content));
    }
    found
}

fn folders(folder: &Path) -> Vec<PathBuf> {
    let children = std::fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path());
    children.filter(|path| path.is_dir()).flat_map(|path| [folders(&path), vec![path]].concat()).collect()
}

/// The paths under the lake that hold `text`, or whose files do.
pub fn traces(scratch: &Scratch, text: &str) -> Vec<String> {
    let holds = |bytes: &[u8]| memchr::memmem::find(bytes, text.as_bytes()).is_some();
    let is_trace = |(path, bytes): &(String, Bytes)| {
        path.contains(text) || decodings(bytes.clone()).iter().any(|bytes| holds(bytes))
    };
    let files = scratch.image().0.into_iter().filter(is_trace).map(|(path, _)| path);
    let folders = folders(&scratch.path("lake")).into_iter().map(|path| path.display().to_string());
    files.chain(folders.filter(|path| path.contains(text))).collect()
}

/// The lines of something that may be unreadable.
type Reading = Option<Vec<String>>;

/// One version, as lakesh and as delta-rs read it.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub ours: Reading,
    pub theirs: Reading,
}

/// The versions up to `last`.
pub fn versions(scratch: &Scratch, last: u64) -> Vec<Version> {
    let (session, copy) = (scratch.session(), scratch.path("past"));
    scratch.image().write_to(&copy);
    let read = |version| Version {
        ours: delta_rs::try_ours(&session, &format!("SELECT * FROM t VERSION AS OF {version}")).ok(),
        theirs: delta_rs::try_scan(&copy.join("t"), Some(version)).ok(),
    };
    (0..=last).map(read).collect()
}

pub fn latest_version(scratch: &Scratch) -> u64 {
    scratch.session().cells("DESCRIBE HISTORY t LIMIT 1").unwrap()[0][0].parse().unwrap()
}

/// All that can be read of the versions up to one, by what was asked.
#[derive(Clone, Debug, PartialEq)]
pub struct Past(u64, BTreeMap<String, Reading>);

impl Past {
    pub fn of(scratch: &Scratch) -> Self {
        Self::up_to(scratch, latest_version(scratch))
    }

    fn up_to(scratch: &Scratch, last: u64) -> Self {
        let mut readings = BTreeMap::new();
        for (number, Version { ours, theirs }) in versions(scratch, last).into_iter().enumerate() {
            assert!(
                ours.is_none() || ours == theirs,
                "version {number}: {ours:#?}, and in delta-rs {theirs:#?}"
            );
            readings.insert(format!("version {number}"), ours);
        }
        let session = scratch.session();
        for version in 1..=last {
            let sources = [
                format!("table_changes('t', {version}, {version})"),
                format!("table_diff('t', {}, {version})", version - 1),
            ];
            for source in sources {
                readings.insert(
                    source.clone(),
                    delta_rs::try_ours(&session, &format!("SELECT * FROM {source}")).ok(),
                );
            }
            let theirs = delta_rs::try_changes(&scratch.path("past/t"), version);
            readings.insert(format!("the changes of {version} in delta-rs"), theirs.ok());
        }
        let history = session.cells("DESCRIBE HISTORY t").unwrap().into_iter();
        for cells in history.filter(|cells| cells[0].parse::<u64>().unwrap() <= last) {
            readings.insert(format!("commit {}", cells[0]), Some(vec![cells[1].clone(), cells[2].clone()]));
        }
        Self(last, readings)
    }

    /// Asserts that all that could be read still can, and has lost just the lines that are `erased`.
    #[track_caller]
    pub fn assert_kept(&self, scratch: &Scratch, erased: impl Fn(&str) -> bool) {
        let now = Self::up_to(scratch, self.0);
        for (what, before) in &self.1 {
            let expected =
                before.clone().map(|lines| lines.into_iter().filter(|line| !erased(line)).collect());
            let found = now.1.get(what).cloned().flatten();
            if expected.is_some() || what.starts_with("version") {
                assert_eq!(found, expected, "{what}");
            }
        }
    }
}
