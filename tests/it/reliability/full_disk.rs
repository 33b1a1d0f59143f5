//! `VACUUM` and `KILL` on a disk that has no room for their commit.

use super::cases::{HIDE, TABLE, UPDATE};
use super::lab::inspect;
use super::tap::{Fate, tapped};
use crate::support::{Scratch, Sql};

const DELETIONS: [(&str, &str, usize); 2] = [(UPDATE, "VACUUM t RETAIN 0 HOURS", 2), (HIDE, "KILL t ALL", 1)];

#[test]
fn what_needs_no_commit_is_deleted_first_to_make_room() {
    for (setup, deletion, files_left) in DELETIONS {
        let scratch = Scratch::new();
        scratch.csv(&format!("{TABLE}; {setup}"));
        let indexes = scratch.files("lake/t", ".idx");
        let is_full = move || indexes.iter().all(|index| index.exists());
        let surroundings =
            tapped(move |call| if call.is_put && is_full() { Fate::DiskFull } else { Fate::Pass });
        scratch.session_in(surroundings).rows(deletion);
        assert_eq!(scratch.files("lake/t", ".parquet").len(), files_left);
        inspect(&scratch, deletion);
    }
}

#[test]
fn if_that_is_not_enough_the_error_says_what_to_free() {
    for (setup, deletion, files_left) in DELETIONS {
        let scratch = Scratch::new();
        scratch.csv(&format!("{TABLE}; {setup}"));
        let surroundings = tapped(|call| if call.is_put { Fate::DiskFull } else { Fate::Pass });
        let error = scratch.session_in(surroundings).cells(deletion).unwrap_err().to_string();
        assert!(error.contains("_lakesh/index, which OPTIMIZE builds again"), "{error}");
        assert!(error.ends_with("Nothing was committed."), "{error}");
        scratch.session().rows(deletion);
        assert_eq!(scratch.files("lake/t", ".parquet").len(), files_left);
    }
}
