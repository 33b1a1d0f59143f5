//! Listing and deleting in a bucket.

use axum::http::StatusCode;
use regex::Regex;

use super::proxy::{Answer, DENIED, count, is_deletion, lake_behind, put_before};
use super::{Cloud, TABLE};
use crate::support::{Scratch, Sql};

pub fn many_files_are_listed_and_deleted_in_few_requests(cloud: Cloud) {
    let (scratch, requests) = lake_behind(cloud, |_, _| Answer::Real);
    scratch.csv("CREATE TABLE t PARTITIONED BY HOUR AS SELECT CAST(value * 3600000 AS TIMESTAMP) AS __time FROM range(1100); DELETE FROM t");
    requests.lock().clear();
    assert!(scratch.csv("VACUUM t RETAIN 0 HOURS").starts_with("1100,"));
    assert!(!scratch.image().0.keys().any(|path| path.contains("part-")));
    // A page of Azure's holds 5,000.
    let later_pages = count(&requests, |request| request.contains("continuation-token"));
    assert_eq!(later_pages > 0, cloud != Cloud::Azure);
    // Google's XML API has no batches.
    let deletions = count(&requests, is_deletion);
    assert_eq!(deletions < 20, cloud != Cloud::Google, "{deletions} requests");
}

pub fn a_store_that_rejects_batches_gets_single_deletes(cloud: Cloud) {
    for rejection in [
        Answer::Error(StatusCode::BAD_REQUEST, "InvalidArgument"),
        Answer::Error(StatusCode::NOT_IMPLEMENTED, "NotImplemented"),
    ] {
        let (scratch, requests) =
            lake_behind(
                cloud,
                move |request, _| {
                    if request.starts_with("BATCH") { rejection } else { Answer::Real }
                },
            );
        let session = scratch.session();
        session.rows("CREATE TABLE t PARTITIONED BY (k) AS SELECT 1 AS n, 'a/é %+' AS k");
        requests.lock().clear();
        session.rows("DROP TABLE t");
        assert_eq!(Vec::from_iter(scratch.image().0.into_keys()), [""; 0]);
        assert_eq!(count(&requests, |request| request.starts_with("BATCH")), 0, "it did not learn");
    }
    let (scratch, _) =
        lake_behind(cloud, |request, _| if is_deletion(request) { DENIED } else { Answer::Real });
    scratch.run(&["-e", &format!("{TABLE}; DROP TABLE t")]).failure("is denied");
}

/// A batch has no order and can fail in part, so each commit must have a request of its own.
pub fn a_log_is_cut_from_its_oldest_commit(cloud: Cloud) {
    let mut scratch = Scratch::on(cloud);
    scratch.csv(&format!("CREATE TABLE t (n INT); {}", "INSERT INTO t VALUES (1), (2);".repeat(5)));
    let requests = put_before(&mut scratch, |_, _| Answer::Real);
    scratch.csv("ERASE FROM t WHERE n = 1");
    let commit = Regex::new(r"_delta_log/(\d{20})\.json").unwrap();
    let versions_in = |request: &String| -> Vec<u64> {
        commit.captures_iter(request).map(|found| found[1].parse().unwrap()).collect()
    };
    let mut deleted: Vec<_> = requests.lock().iter().filter(|it| is_deletion(it)).map(versions_in).collect();
    deleted.retain(|versions| !versions.is_empty());
    assert!(deleted.len() > 5);
    assert_eq!(deleted, Vec::from_iter((0..deleted.len() as u64).map(|version| vec![version])));
}

pub fn folder_markers_are_not_files(cloud: Cloud) {
    let scratch = Scratch::on(cloud);
    let remote = scratch.remote.as_ref().unwrap();
    let session = scratch.session();
    let rows = |sql: &str| session.rows(&scratch.expand(sql));
    rows("CREATE SCHEMA s");
    rows("CREATE TABLE s.u (n INT)");
    let schema = scratch.image().0.into_keys().next().unwrap().split_once('/').unwrap().0.to_owned();
    rows("CREATE TABLE t AS SELECT 1 AS n");
    remote.put("in/a.csv", "n\n5\n");
    for marker in
        ["", "t/", "t/_delta_log/", "t/k%3D1/", "t/old_%24folder%24", "in/", "in/b.csv/", "out/k%3D1/"]
    {
        remote.put_marker(marker, &[]);
    }
    for marker in ["", "u/", "u/_delta_log/"] {
        remote.put_marker(&format!("{schema}/{marker}"), &[]);
    }
    if cloud == Cloud::Azure {
        remote.put_marker("t/k=3", &[("x-ms-meta-hdi_isfolder", "true")]);
    }

    assert!(rows("VACUUM t RETAIN 0 HOURS DRY RUN")[0].starts_with("0 "));
    rows("DROP TABLE t");
    rows("CREATE TABLE t AS SELECT 2 AS n");
    assert_eq!(rows("SELECT n FROM t"), ["2"]);
    assert_eq!(rows("SELECT n FROM '$LAKE/in/*.csv'"), ["5"]);
    rows("COPY (SELECT 1 AS n, 1 AS k) TO '$LAKE/out' (FORMAT parquet, PARTITION_BY k)");
    session.fails(&scratch.expand("COPY (SELECT 1) TO '$LAKE/in' (FORMAT csv)"), "it is a folder");

    // A marker's name can hold an erased value.
    rows("CREATE TABLE p PARTITIONED BY (who) AS SELECT 1 AS n, unnest(['ann', 'bob']) AS who");
    for marker in ["p/who%3Dann/", "p/who%3Dbob/", "p/who%3Dbob_%24folder%24"] {
        remote.put_marker(marker, &[]);
    }
    let erased = scratch.run(&["-e", "ERASE FROM p WHERE who = 'bob'"]);
    let warning = erased.stderr.lines().find(|line| line.contains("empty folders")).unwrap();
    assert!(warning.ends_with("p/who=bob") && warning.matches("who=").count() == 1, "{warning}");

    session.fails("DROP SCHEMA s", "still holds u");
    rows("DROP TABLE s.u");
    rows("DROP SCHEMA s");
    session.fails("CREATE TABLE s.u (n INT)", "there is no schema s");

    // An empty file is still a file.
    remote.put("v/notes", "");
    session.fails("CREATE TABLE v (n INT)", "holds other files (notes)");
}

pub fn deleting_for_good_warns_of_versioning(cloud: Cloud) {
    let scratch = Scratch::on(cloud);
    scratch.csv(&format!("{TABLE}; MARK UNUSED t INTERVAL '1970-01-01/P1D'"));
    for sql in ["KILL t ALL", "ERASE FROM t WHERE value = 1"] {
        let run = scratch.run(&["-e", sql]);
        assert!(run.code == Some(0) && run.stderr.contains("own versioning"), "{run:?}");
    }
}
