//! Lakes and files in S3. The ignored tests need a server: see `docs/reliability.md`.

mod proxy;
mod remote;

use axum::http::StatusCode;

pub use self::remote::Remote;

use self::proxy::{Answer, lake_behind};
use crate::reliability::{crashes, faults, races, redaction};
use crate::support::{Run, Scratch, Sql};

const TABLE: &str = "CREATE TABLE t PARTITIONED BY DAY AS
    SELECT CAST(value % 3 * 86400000 AS TIMESTAMP) AS __time, 'x' || (value % 7) AS tag, value FROM range(1000)";

fn is_commit(request: &str) -> bool {
    request.ends_with(".json new")
}

#[test]
fn settings_that_cannot_work_are_refused_before_any_request() {
    let keys = [("AWS_ACCESS_KEY_ID", "key"), ("AWS_SECRET_ACCESS_KEY", "secret")];
    // Should a refusal fail, the request goes to a listener of the test's own.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (scratch, own) = (Scratch::new(), format!("http://{}", listener.local_addr().unwrap()));
    for (url, variables, words) in [
        ("s3://b/x.csv", &[][..], "there are no credentials"),
        ("s3://b/x.csv", &keys[..1], "AWS_SECRET_ACCESS_KEY too"),
        ("s3://b/x.csv", &[keys[0], keys[1], ("AWS_ENDPOINT_URL", "127.0.0.1:1")], "is not a URL"),
        ("s3://a@b/x.csv", &keys, "a bucket's name"),
        ("s3://b/../x.csv", &keys, "'..'"),
        ("gs://b/x.csv", &keys, "gs:// is not supported"),
    ] {
        let mut command = scratch.command();
        command
            .env("AWS_ENDPOINT_URL", &own)
            .env("AWS_METADATA_ENDPOINT", &own)
            .envs(variables.iter().copied());
        Run::from(
            command.args(["--timeout", "60", "-e", &format!("SELECT * FROM '{url}'")]).output().unwrap(),
        )
        .failure(words);
    }
    let variables = [("AWS_ENDPOINT_URL", &own), ("AWS_METADATA_ENDPOINT", &own)];
    let lake = scratch
        .command()
        .envs(variables)
        .args(["--lake", "s3://b", "--timeout", "60", "-e", "SHOW TABLES"])
        .output();
    Run::from(lake.unwrap()).failure("there are no credentials");
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
}

#[test]
#[ignore = "needs an S3 server"]
fn every_script_holds() {
    crate::scripts::run_all(Scratch::on_s3);
}

#[test]
#[ignore = "needs an S3 server"]
fn the_fault_sweep_holds() {
    faults::sweep(Scratch::on_s3);
}

#[test]
#[ignore = "needs an S3 server"]
fn a_killed_process_loses_nothing() {
    crashes::kill_each(Scratch::on_s3);
}

#[test]
#[ignore = "needs an S3 server"]
fn forced_races_lose_nothing() {
    races::overtake(Scratch::on_s3);
}

#[test]
#[ignore = "needs an S3 server"]
fn an_erasure_that_is_cut_short_or_stalls_keeps_the_history() {
    redaction::cut_short(Scratch::on_s3);
    redaction::stall(Scratch::on_s3);
}

#[test]
#[ignore = "needs an S3 server"]
fn a_slow_write_of_a_commit_undoes_no_later_erasure() {
    redaction::stall_writes(Scratch::on_s3);
}

#[test]
#[ignore = "needs an S3 server"]
fn a_crowd_loses_nothing() {
    races::crowds(Scratch::on_s3);
}

#[test]
#[ignore = "needs an S3 server"]
fn partitions_are_written_and_overwritten() {
    let scratch = Scratch::on_s3();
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

#[test]
#[ignore = "needs an S3 server"]
fn files_are_copied_queried_and_loaded() {
    let scratch = Scratch::on_s3();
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

#[test]
#[ignore = "needs an S3 server"]
fn a_warm_filtered_query_costs_two_requests() {
    let (scratch, requests) = lake_behind(|_, _| Answer::Real);
    scratch.csv(&format!("{TABLE}; ALTER TABLE t SET TBLPROPERTIES ('delta.enableDeletionVectors' = true); DELETE FROM t WHERE value = 3"));
    let (session, query) = (scratch.session(), "SELECT sum(value) FROM t WHERE tag = 'x3' AND value < 20");
    assert_eq!(session.rows(query), ["27"]);
    requests.lock().clear();
    assert_eq!(session.rows(query), ["27"]);
    assert_eq!(requests.lock().len(), 2, "{requests:?}");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_missing_bucket_and_a_denied_request_each_have_their_message() {
    let (scratch, requests) = lake_behind(|_, _| Answer::Real);
    for sql in [
        "SELECT * FROM 's3://no-such-bucket/x.csv'",
        "SELECT * FROM delta.`s3://no-such-bucket/t`",
        "COPY (SELECT 1) TO 's3://no-such-bucket/x.csv'",
    ] {
        scratch.run(&["-e", sql]).failure("there is no bucket no-such-bucket");
    }
    scratch.run(&["--lake", "s3://no-such-bucket", "-e", TABLE]).failure("there is no bucket no-such-bucket");
    for sql in [TABLE, "SELECT * FROM '$LAKE/x.csv'", "SELECT * FROM delta.`$LAKE/t`"] {
        let denied = scratch
            .command()
            .env("AWS_SECRET_ACCESS_KEY", "wrong")
            .args(["-e", &scratch.expand(sql)])
            .output();
        Run::from(denied.unwrap()).failure("is denied");
    }
    assert!(requests.lock().len() < 20, "they were tried again: {requests:?}");
}

#[test]
#[ignore = "needs an S3 server"]
fn a_store_that_ignores_conditions_is_not_written() {
    for answer in
        [Answer::Replaced(StatusCode::OK), Answer::Error(StatusCode::NOT_IMPLEMENTED, "NotImplemented")]
    {
        let (scratch, _) =
            lake_behind(move |request, _| if request.ends_with(" new") { answer } else { Answer::Real });
        scratch.run(&["-e", TABLE]).failure("ignores conditional puts");
        assert!(scratch.image().0.is_empty());
    }
}

#[test]
#[ignore = "needs an S3 server"]
fn throttling_conflicts_and_lost_answers_are_ridden_out() {
    let (scratch, _) = lake_behind(|request, seen| match seen {
        0 => Answer::Error(StatusCode::SERVICE_UNAVAILABLE, "SlowDown"),
        1 if is_commit(request) => Answer::Error(StatusCode::CONFLICT, "ConditionalRequestConflict"),
        2 if is_commit(request) => Answer::Replaced(StatusCode::INTERNAL_SERVER_ERROR),
        _ => Answer::Real,
    });
    assert_eq!(
        scratch.csv(&format!("{TABLE}; INSERT INTO t SELECT * FROM t; SELECT count(*) FROM t")),
        "0,1000,1000,0,0\n1,1000,1000,0,0\n2000\n"
    );
}

#[test]
#[ignore = "needs an S3 server"]
fn a_commit_with_no_answer_keeps_its_files() {
    let throttled = Answer::Error(StatusCode::SERVICE_UNAVAILABLE, "SlowDown");
    let (scratch, _) =
        lake_behind(move |request, _| if is_commit(request) { throttled } else { Answer::Real });
    let run = scratch.run(&["-e", TABLE]);
    assert!(run.stderr.contains("throttling"), "{run:?}");
    run.failure("the outcome is unknown");
    assert_eq!(scratch.image().0.keys().filter(|path| path.ends_with(".parquet")).count(), 3);
}

#[test]
#[ignore = "needs an S3 server"]
fn listings_run_past_one_page() {
    let (scratch, requests) = lake_behind(|_, _| Answer::Real);
    scratch.csv("CREATE TABLE t PARTITIONED BY HOUR AS SELECT CAST(value * 3600000 AS TIMESTAMP) AS __time FROM range(1100); DELETE FROM t");
    assert!(scratch.csv("VACUUM t RETAIN 0 HOURS").starts_with("1100,"));
    assert!(requests.lock().iter().any(|request| request.contains("continuation-token")));
}

#[test]
#[ignore = "needs an S3 server"]
fn a_large_file_goes_up_in_parts_and_a_failed_upload_is_aborted() {
    let denied = Answer::Error(StatusCode::FORBIDDEN, "AccessDenied");
    let (scratch, requests) =
        lake_behind(
            move |request, _| if request.contains("cut.csv?partNumber=2") { denied } else { Answer::Real },
        );
    let copy = |name: &str| {
        scratch.expand(&format!(
            "COPY (SELECT value, repeat('x', 10000) AS text FROM range(2000)) TO '$LAKE/{name}'"
        ))
    };
    scratch.csv(&copy("big.csv"));
    assert_eq!(requests.lock().iter().filter(|request| request.contains("partNumber")).count(), 3);
    assert_eq!(
        scratch.csv(&scratch.expand("SELECT sum(value), sum(length(text)) FROM '$LAKE/big.csv'")),
        "1999000,20000000\n"
    );
    scratch.run(&["-e", &copy("cut.csv")]).failure("is denied");
    // Parts go up side by side, so one that was under way may be logged after the abort.
    assert!(
        requests.lock().iter().any(|request| request.starts_with("DELETE") && request.contains("cut.csv"))
    );
    assert_eq!(scratch.image().0.len(), 1);
}

#[test]
#[ignore = "needs an S3 server"]
fn deleting_for_good_warns_of_versioning() {
    let scratch = Scratch::on_s3();
    scratch.csv(&format!("{TABLE}; MARK UNUSED t INTERVAL '1970-01-01/P1D'"));
    for sql in ["KILL t ALL", "ERASE FROM t WHERE value = 1"] {
        let run = scratch.run(&["-e", sql]);
        assert!(run.code == Some(0) && run.stderr.contains("own versioning"), "{run:?}");
    }
}
