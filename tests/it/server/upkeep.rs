//! `--refresh-every` and `/metrics`.

use super::Server;
use crate::support::wait_until;

#[test]
fn views_are_refreshed_on_a_timer() {
    let server = Server::start(&["--refresh-every", "1s"]);
    server.sql("CREATE MATERIALIZED VIEW v AS SELECT count(*) AS n FROM t").assert(200, "");
    server.sql("INSERT INTO t VALUES (1, 'ann')").assert(200, "");
    wait_until("the view is refreshed", || server.scratch.csv("FROM v") == "1\n");
    server.sql("LOAD NEW 'shared/*.csv' INTO t FOLLOW").assert(400, "no statement that has no end");
}

#[test]
fn metrics_tell_of_requests_loads_tables_and_views() {
    let server = Server::start(&[]);
    server.scratch.csv("CREATE MATERIALIZED VIEW \"v\"\"\" AS SELECT count(*) AS n FROM t");
    server.load(&[("format", "csv"), ("column_separator", ",")], "1,ann\n2,bob\n");
    server.sql("SELECT nothing");
    let metrics = server.get("/metrics");
    for line in [
        r#"lakesh_http_requests_total{route="/druid/v2/sql",status="400"} 1"#,
        r#"lakesh_stream_loads_total{status="Success"} 1"#,
        r#"lakesh_stream_load_rows_total{fate="loaded"} 2"#,
        r#"lakesh_table_rows{datasource="t"} 2"#,
        r#"lakesh_view_versions_behind{datasource="v\""} 1"#,
    ] {
        metrics.assert(200, &format!("\n{line}\n"));
    }
}
