//! The faults of DataFusion's optimizer that lakesh works around.
//!
//! Each test asserts a *wrong* answer from DataFusion as it comes. When an upgrade makes one fail, the
//! fault is mended, and the code that its name points to may go.

use arrow::util::display::array_value_to_string;
use datafusion::prelude::{SessionConfig, SessionContext};

/// The first column of the answer, over a table `t(a, b, price)`.
async fn answer(query: &str) -> Vec<String> {
    let context = SessionContext::new_with_config(SessionConfig::new().with_target_partitions(1));
    let table = "CREATE TABLE t (a BIGINT, b BIGINT, price DECIMAL(3, 1)) AS VALUES (2, 2, 1.5), (1, NULL, 2.0), (NULL, 3, 2.0)";
    context.sql(table).await.unwrap();
    let batches = context.sql(query).await.unwrap().collect().await.unwrap();
    let cells = batches.iter().flat_map(|batch| (0..batch.num_rows()).map(|row| (batch.column(0), row)));
    cells.map(|(column, row)| array_value_to_string(column, row).unwrap()).collect()
}

#[tokio::test]
async fn simplify_is_needed_for_lossy_casts() {
    // 1.5 is cut to 1, so the answer is 1.
    assert_eq!(answer("SELECT count(*) FROM t WHERE CAST(price AS BIGINT) = 1").await, ["0"]);
}

#[tokio::test]
async fn simplify_is_needed_for_lists_with_columns() {
    // The row (2, 2) passes, so the answer is 1.
    let query = "SELECT count(*) FROM t WHERE a IN (b, 10, 11, 12) AND a IN (2, 20, 21, 22)";
    assert_eq!(answer(query).await, ["0"]);
}

#[tokio::test]
async fn join_keys_is_needed_for_null_safe_joins() {
    // `=` is never true of the NULL in `b`, so the answer is 2.
    let query = "SELECT count(*) FROM t x JOIN t y ON x.a IS NOT DISTINCT FROM y.a WHERE x.b = y.b";
    assert_eq!(answer(query).await, ["3"]);
}

#[tokio::test]
async fn screen_is_needed_for_a_second_sort() {
    // The answer is 1, 2 and NULL.
    let groups = "SELECT count(*) AS n, a FROM t GROUP BY a ORDER BY n LIMIT 10";
    let query = format!("SELECT a FROM (SELECT * FROM ({groups}) ORDER BY n, a LIMIT 5)");
    assert_eq!(answer(&query).await, ["1", "", "2"]);
}

#[tokio::test]
async fn dependencies_is_needed_for_groups_of_groups() {
    // There are three values of `a` and three of `b`, so the answer is 9.
    let pairs = "SELECT x.a, y.b FROM (SELECT a FROM t GROUP BY a) x, t y GROUP BY x.a, y.b";
    assert_eq!(
        answer(&format!("SELECT count(*) FROM (SELECT a, b FROM ({pairs}) GROUP BY a, b)")).await,
        ["3"]
    );
}

#[tokio::test]
async fn screen_is_needed_for_outer_joins() {
    // The answer is NULL, NULL and 0.
    let query = "SELECT k FROM t LEFT JOIN (SELECT a, 0 AS k FROM t WHERE a = 1) u USING (a) ORDER BY k DESC";
    assert_eq!(answer(query).await, ["0", "", ""]);
}

#[tokio::test]
async fn screen_is_needed_for_joins_of_sorted_rows() {
    // The answer is 0, 0, 1 and 1.
    let sorted = |key| format!("(SELECT {key} AS k, value / 9 AS z FROM range(2) ORDER BY k LIMIT 9)");
    let query = format!(
        "SELECT x.k FROM {} x JOIN {} y USING (z) ORDER BY y.k, x.k",
        sorted("value + 0"),
        sorted("value / 2")
    );
    assert_eq!(answer(&query).await, ["0", "1", "0", "1"]);
}

#[tokio::test]
async fn push_filters_is_needed_for_totals() {
    // No row passes.
    let query = "SELECT count(*) FROM t HAVING random() < 0";
    assert_eq!(answer(query).await, ["0"]);
}

#[tokio::test]
async fn offsets_next_to_sorts_is_needed() {
    // The answer is 1.
    let query = "SELECT v FROM (SELECT a AS v FROM t ORDER BY b, price OFFSET 2), range(1)";
    assert_eq!(answer(query).await, [""]);
}

#[tokio::test]
async fn configure_is_needed_for_limits_over_two_groupings() {
    // The answer is 9 and 5.
    let maxima = "SELECT max(v) AS m FROM (VALUES (1, 9), (2, 9), (3, 5)) p(k, v) GROUP BY k";
    let query = format!("SELECT m FROM ({maxima} UNION SELECT 0 FROM t) ORDER BY m DESC NULLS LAST LIMIT 2");
    assert_eq!(answer(&query).await, ["9", "0"]);
}

#[tokio::test]
async fn screen_is_needed_for_running_maxima() {
    // The answer is 5, 7 and NULL.
    let query =
        "SELECT max(v) OVER (ORDER BY k) AS m FROM (VALUES (1, NULL), (2, 5), (3, 7)) p(k, v) ORDER BY m";
    assert_eq!(answer(query).await, ["", "5", "7"]);
}

#[tokio::test]
async fn the_kernels_for_nested_values_are_needed() {
    // Only one of the structs is not NULL, so the answer is 1.
    let structs =
        "SELECT nullif(named_struct('p', price), named_struct('p', CAST(2 AS DECIMAL(3, 1)))) AS s FROM t";
    assert_eq!(answer(&format!("SELECT count(s['p']) FROM ({structs})")).await, ["3"]);
}

#[tokio::test]
async fn answer_from_scan_statistics_is_needed() {
    // No row passes, so the answer is 0.
    assert_eq!(
        answer("SELECT count(DISTINCT a), count(DISTINCT b) FROM t WHERE a = 7 AND b = 7").await,
        ["1"]
    );
}

#[tokio::test]
async fn wait_for_peers_is_needed() {
    // The NULLs fill more than one batch, and each has them all in its frame. So the answer is 10000.
    let keys = "SELECT CASE WHEN value < 0 THEN value END AS k FROM range(10000)";
    let frame = "ORDER BY k RANGE BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING";
    let query = format!("SELECT min(n) FROM (SELECT count(*) OVER ({frame}) AS n FROM ({keys}))");
    assert_eq!(answer(&query).await, ["8192"]);
}
