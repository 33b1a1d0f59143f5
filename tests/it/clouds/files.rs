//! Files in a bucket: `COPY`, `LOAD`, queries in place, uploads and downloads.

use std::sync::atomic::{AtomicUsize, Ordering};

use object_store::ObjectStoreExt;

use super::proxy::{Answer, DENIED, count, lake_behind, put_before};
use super::{Cloud, TABLE};
use crate::delta_rs::wait;
use crate::support::{Scratch, Sql};

pub fn partitions_are_written_and_overwritten(cloud: Cloud) {
    let scratch = Scratch::on(cloud);
    let run = |sql: &str| scratch.run(&["--format", "csv", "-e", &scratch.expand(sql)]);
    let copy = |key: &str, mode: &str| {
        run(&format!(
            "COPY (SELECT 1 AS n, '{key}' AS k) TO '$LAKE/out' (FORMAT parquet, PARTITION_BY k{mode})"
        ))
    };
    copy("old %", "").success();
    copy("a/é %", "").failure("not empty");
    copy("a/é %", ", OVERWRITE").success();
    assert_eq!(run("SELECT n, k FROM '$LAKE/out/*/*.parquet'").success(), "1,a/é %\n");
}

pub fn new_objects_are_loaded_once(cloud: Cloud) {
    let scratch = Scratch::on(cloud);
    let session = scratch.session();
    let run = |sql: &str| session.rows(&scratch.expand(sql));
    // A late one, and then one that changes.
    for (name, n) in [("b é.csv", 1), ("a.csv", 2), ("a.csv", 4)] {
        run(&format!("COPY (SELECT {n} AS n) TO '$LAKE/in/{name}'"));
        run("LOAD NEW '$LAKE/in/*.csv' INTO t");
    }
    assert!(session.take_warnings().concat().contains("changed after being loaded"));
    assert_eq!(run("SELECT sum(n) FROM t"), ["3"]);
    assert_eq!(run("SELECT path FROM sys.files WHERE version = 0"), [scratch.expand("$LAKE/in/b é.csv")]);
}

pub fn files_are_copied_queried_and_loaded(cloud: Cloud) {
    let scratch = Scratch::on(cloud);
    let csv = |sql: &str| scratch.csv(&scratch.expand(sql));
    csv(TABLE);
    for name in ["a.csv", "b.csv.gz", "c é.json", "d.parquet", "deeper/e.csv", "f.xlsx", "g.arrow"] {
        assert_eq!(
            csv(&format!("COPY t TO '$LAKE/out/{name}'; SELECT sum(value) FROM '$LAKE/out/{name}'")),
            "1000\n499500\n"
        );
    }
    assert_eq!(
        csv(
            "COPY (SELECT 1 AS value) TO '$LAKE/out/d.parquet'; SELECT sum(value) FROM '$LAKE/out/*.parquet'"
        ),
        "1\n1\n"
    );
    csv(
        "LOAD '$LAKE/out/*.csv*' INTO delta.`$LAKE/u`; LOAD '$LAKE/out/**/e.csv' INTO u; LOAD '$LAKE/out/d.parquet' INTO u",
    );
    assert_eq!(csv("SELECT count(*) FROM u"), "3001\n");
    for (path, words) in
        [("out", "is a folder"), ("out/none.csv", "no file matches"), ("out/*.tsv", "no file matches")]
    {
        scratch.session().fails(&scratch.expand(&format!("SELECT * FROM '$LAKE/{path}'")), words);
    }
}

pub fn a_large_file_goes_up_in_parts_and_a_failed_upload_leaves_nothing(cloud: Cloud) {
    let is_part = |request: &str| request.contains("partNumber=") || request.contains("blockid=");
    let cut_parts = AtomicUsize::new(0);
    let (scratch, requests) = lake_behind(cloud, move |request, _| {
        let is_cut = is_part(request) && request.contains("cut.csv");
        if is_cut && cut_parts.fetch_add(1, Ordering::Relaxed) == 1 { DENIED } else { Answer::Real }
    });
    let copy = |name: &str| {
        scratch.expand(&format!(
            "COPY (SELECT value, repeat('x', 10000) AS text FROM range(2000)) TO '$LAKE/{name}'"
        ))
    };
    scratch.csv(&copy("big.csv"));
    assert_eq!(count(&requests, is_part), 3);
    assert_eq!(
        scratch.csv(&scratch.expand("SELECT sum(value), sum(length(text)) FROM '$LAKE/big.csv'")),
        "1999000,20000000\n"
    );
    scratch.run(&["-e", &copy("cut.csv")]).failure("is denied");
    // Azure has no abort: it discards the parts after a week.
    let aborts = count(&requests, |request| request.starts_with("DELETE") && request.contains("cut.csv"));
    assert_eq!(aborts, usize::from(cloud != Cloud::Azure));
    assert_eq!(scratch.image().0.len(), 1);
}

/// A CSV file of 2,002 bytes, whose column `n` has `value` a thousand times.
fn digits(value: u8) -> String {
    format!("n\n{}", format!("{value}\n").repeat(1000))
}

fn is_download(request: &str, name: &str) -> bool {
    request.starts_with("GET") && request.ends_with(name)
}

/// Each file breaks more often than the client by itself would resume it.
pub fn a_download_goes_on_however_often_it_breaks(cloud: Cloud) {
    const COMMIT: &str = "00000000000000000000.json";
    let mut scratch = Scratch::on(cloud);
    let numbers: String = (100..600).map(|number| format!("{number}\n")).collect();
    scratch.remote.as_ref().unwrap().put("in.csv", &format!("n\n{numbers}"));
    scratch.csv("CREATE TABLE t AS SELECT 7 AS n");
    let requests = put_before(&mut scratch, |request, seen| {
        let is_cut = seen < 11 && (is_download(request, "in.csv") || is_download(request, COMMIT));
        if is_cut { Answer::CutAfter(50) } else { Answer::Real }
    });
    let sums = scratch.csv(&scratch.expand("SELECT sum(n), count(*) FROM '$LAKE/in.csv'; SELECT n FROM t"));
    assert_eq!(sums, "174750,500\n7\n");
    assert!(count(&requests, |request| is_download(request, "in.csv")) > 11);
    assert!(count(&requests, |request| is_download(request, COMMIT)) > 11);
}

pub fn a_download_never_joins_two_versions(cloud: Cloud) {
    let mut scratch = Scratch::on(cloud);
    let remote = scratch.remote.as_ref().unwrap();
    remote.put("in.csv", &digits(1));
    let store = remote.store.clone();
    put_before(&mut scratch, move |request, seen| match seen {
        0 if is_download(request, "in.csv") => Answer::CutAfter(1000),
        1 if is_download(request, "in.csv") => {
            tokio::task::block_in_place(|| wait(store.put(&"in.csv".into(), digits(2).into()))).unwrap();
            Answer::Real
        }
        _ => Answer::Real,
    });
    let query = scratch.expand("SELECT sum(n) FROM '$LAKE/in.csv'");
    scratch.run(&["-e", &query]).failure("it was replaced while it was being read");
    assert_eq!(scratch.csv(&query), "2000\n");
}
