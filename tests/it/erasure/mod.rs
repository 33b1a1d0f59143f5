//! `ERASE`, judged by decoding every file under the lake with code of the tests' own.

mod history;
mod other_tools;
mod plain;
mod reports;
mod retention;
pub mod witness;

use lakesh::Session;

use crate::support::{Scratch, Sql};

/// It sorts last, so that it is a maximum in the statistics.
const NAME: &str = "Zebulon";
const ERASE: &str = "ERASE FROM t WHERE who = 'Zebulon'";
const TYPO: &str = "ERASE FROM t WHERE who = 'Zebulun'";
const VECTORS_AND_FEED: &str = "TBLPROPERTIES ('delta.enableDeletionVectors' = 'true', 'delta.enableChangeDataFeed' = 'true', 'delta.checkpointInterval' = '2')";

fn traces(scratch: &Scratch) -> Vec<String> {
    witness::traces(scratch, NAME)
}

/// Three days, each with a row of the name and three others. The ids are 0 to 11, and the name has 0, 4 and 8.
fn table(clauses: &str, then: &[&str]) -> (Scratch, Session) {
    let scratch = Scratch::new();
    let session = scratch.session();
    session.rows(&format!("CREATE TABLE t (id INT, __time TIMESTAMP, who STRING) {clauses}"));
    let people = [NAME, "Ann", "Bob", "Ann"];
    let rows = (0..12).map(|id| format!("({id}, '2020-01-0{}', '{}')", id / 4 + 1, people[id % 4]));
    session.rows(&format!("INSERT INTO t VALUES {}", rows.collect::<Vec<_>>().join(", ")));
    then.iter().for_each(|sql| drop(session.rows(sql)));
    (scratch, session)
}
