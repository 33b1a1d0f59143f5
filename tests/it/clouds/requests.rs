//! What a statement asks of a store, and what it makes of each kind of failure.

use axum::http::StatusCode;

use super::proxy::{Answer, DENIED, lake_behind};
use super::{Cloud, TABLE};
use crate::support::{Run, Sql};

fn is_commit(request: &str) -> bool {
    request.ends_with(".json new")
}

fn throttled(cloud: Cloud) -> Answer {
    match cloud {
        Cloud::S3 => Answer::Error(StatusCode::SERVICE_UNAVAILABLE, "SlowDown"),
        Cloud::Azure => Answer::Error(StatusCode::SERVICE_UNAVAILABLE, "ServerBusy"),
        Cloud::Google => Answer::Error(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests"),
    }
}

pub fn a_warm_filtered_query_costs_two_requests(cloud: Cloud) {
    let (scratch, requests) = lake_behind(cloud, |_, _| Answer::Real);
    scratch.csv(&format!("{TABLE}; ALTER TABLE t SET TBLPROPERTIES ('delta.enableDeletionVectors' = true); DELETE FROM t WHERE value = 3"));
    let session = scratch.session();
    let query = "SELECT sum(value) FROM t WHERE tag = 'x3' AND value < 20";
    assert_eq!(session.rows(query), ["27"]);
    requests.lock().clear();
    assert_eq!(session.rows(query), ["27"]);
    assert_eq!(requests.lock().len(), 2, "{requests:?}");
}

pub fn a_missing_bucket_and_a_denied_request_each_have_their_message(cloud: Cloud) {
    let (scratch, requests) = lake_behind(cloud, |_, _| Answer::Real);
    let missing = scratch.remote.as_ref().unwrap().server.url_of("no-such");
    let words =
        if cloud == Cloud::Azure { "there is no container no-such" } else { "there is no bucket no-such" };
    for sql in [
        format!("SELECT * FROM '{missing}/x.csv'"),
        format!("SELECT * FROM delta.`{missing}/t`"),
        format!("COPY (SELECT 1) TO '{missing}/x.csv'"),
    ] {
        scratch.run(&["-e", &sql]).failure(words);
    }
    scratch.run(&["--lake", &missing, "-e", TABLE]).failure(words);
    for sql in [TABLE, "SELECT * FROM '$LAKE/x.csv'", "SELECT * FROM delta.`$LAKE/t`"] {
        let mut command = scratch.command();
        command.env(cloud.secret_variable(), "mistaken").args(["-e", &scratch.expand(sql)]);
        Run::from(command.output().unwrap()).failure("is denied");
    }
    assert!(requests.lock().len() < 20, "they were tried again: {requests:?}");
}

/// S3 denies the request for a missing key to one who may not list the bucket. The commit might as well
/// be there, so the version in hand cannot be taken for the latest.
pub fn a_denied_look_for_the_next_commit_names_the_permission(cloud: Cloud) {
    let (scratch, _) = lake_behind(cloud, |request, _| {
        if request.ends_with("00000000000000000002.json") { DENIED } else { Answer::Real }
    });
    scratch.csv("CREATE TABLE t (n INT)");
    let session = scratch.session();
    assert_eq!(session.rows("SELECT count(*) FROM t"), ["0"]);
    scratch.csv("INSERT INTO t VALUES (1)");
    let permission = match cloud {
        Cloud::S3 => "s3:ListBucket",
        Cloud::Azure => "Storage Blob Data Reader",
        Cloud::Google => "Storage Object Viewer",
    };
    session.fails("SELECT count(*) FROM t", permission);
}

pub fn a_store_that_ignores_conditions_is_not_written(cloud: Cloud) {
    for answer in
        [Answer::Replaced(StatusCode::OK), Answer::Error(StatusCode::NOT_IMPLEMENTED, "NotImplemented")]
    {
        let (scratch, _) = lake_behind(
            cloud,
            move |request, _| if request.ends_with(" new") { answer } else { Answer::Real },
        );
        scratch.run(&["-e", TABLE]).failure("ignores conditional puts");
        assert!(scratch.image().0.is_empty());
    }
}

pub fn throttling_conflicts_and_lost_answers_are_ridden_out(cloud: Cloud) {
    // Another conditional put of the key is under way, and will fail.
    let conflict = match cloud {
        Cloud::S3 => Answer::Error(StatusCode::CONFLICT, "ConditionalRequestConflict"),
        Cloud::Azure | Cloud::Google => Answer::Error(StatusCode::PRECONDITION_FAILED, "ConditionNotMet"),
    };
    let (scratch, _) = lake_behind(cloud, move |request, seen| match seen {
        // No two of Azure's batches are alike, so each would count as a first try.
        0 if cloud == Cloud::Azure && request.starts_with("BATCH") => Answer::Real,
        0 => throttled(cloud),
        1 if is_commit(request) => conflict,
        2 if is_commit(request) => Answer::Replaced(StatusCode::INTERNAL_SERVER_ERROR),
        _ => Answer::Real,
    });
    assert_eq!(
        scratch.csv(&format!("{TABLE}; INSERT INTO t SELECT * FROM t; SELECT count(*) FROM t")),
        "0,1000,1000,0,0\n1,1000,1000,0,0\n2000\n"
    );
}

pub fn a_commit_with_no_answer_keeps_its_files(cloud: Cloud) {
    let (scratch, _) = lake_behind(
        cloud,
        move |request, _| if is_commit(request) { throttled(cloud) } else { Answer::Real },
    );
    let run = scratch.run(&["-e", TABLE]);
    assert!(run.stderr.contains("throttling"), "{run:?}");
    run.failure("the outcome is unknown");
    assert_eq!(scratch.image().0.keys().filter(|path| path.ends_with(".parquet")).count(), 3);
}
