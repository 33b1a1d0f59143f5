//! A shortcut may make a query faster, but must give the rows of the plain plan.
//!
//! The tables are large enough to have several stripes, and more groups than one thread merges.

use std::num::NonZeroUsize;

use lakesh::{Options, Session};

use crate::support::{Dice, Scratch, Sql};

/// Three days. `wide` has 40,000 values, `runs` comes in long runs, and most columns have NULLs.
const EVENTS: &str = "
    SELECT CAST(value * 4320 AS TIMESTAMP) AS __time, value AS id,
        CASE WHEN value % 13 <> 0 THEN 'kind-' || (value % 7) END AS kind,
        CASE WHEN value % 101 <> 0 THEN 'a rather long name, ' || (value * 7919 % 40000) END AS wide,
        CASE WHEN value % 11 <> 0 THEN value % 3 = 0 END AS flag,
        CASE WHEN value % 17 <> 0 THEN CAST(value * 31 % 500 - 250 AS INT) END AS small,
        CASE WHEN value % 19 <> 0 THEN value * 7919 % 1000 * 10000000000 END AS large,
        value / 5000 AS runs, CAST(value % 1000 AS DECIMAL(12, 2)) - 500.25 AS price,
        CASE value % 97 WHEN 0 THEN CAST('NaN' AS DOUBLE) WHEN 1 THEN -0.0 WHEN 2 THEN NULL ELSE value % 50 END AS ratio
    FROM range(60000)";

/// Two sessions on one lake.
struct Pair {
    quick: Session,
    plain: Session,
}

impl Pair {
    fn on(scratch: &Scratch, memory_limit: Option<usize>) -> Self {
        let mut options = Options::default();
        options.threads = NonZeroUsize::new(3);
        let plain = Session::open(&scratch.lake(), &options).unwrap();
        plain.rows("SET lakesh.use_shortcuts = false");
        options.memory_limit = memory_limit;
        Self { quick: Session::open(&scratch.lake(), &options).unwrap(), plain }
    }

    /// `events` has a deletion vector, a column that came later, and a segment whose index is gone.
    fn with_events(scratch: &Scratch) -> Self {
        let pair = Self::on(scratch, None);
        for statement in [
            &format!("INSERT INTO events {EVENTS} PARTITIONED BY DAY"),
            "ALTER TABLE events SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')",
            "DELETE FROM events WHERE id % 9 = 0 AND id < 15000",
            "ALTER TABLE events ADD COLUMNS (late STRING FIRST)",
            "UPDATE events SET late = kind, kind = 'new' WHERE id % 500 = 1 AND id < 15000",
        ] {
            pair.plain.rows(statement);
        }
        let indexes = scratch.files("lake/events", ".idx");
        std::fs::remove_file(indexes.iter().max_by_key(|index| index.metadata().unwrap().len()).unwrap())
            .unwrap();
        pair
    }

    /// The plan must have `shortcut`. The runs read from the files, fill the cache, and read from that.
    #[track_caller]
    fn agree(&self, query: &str, shortcut: &str) {
        let sorted = |session: &Session| {
            let mut rows = session.rows(query);
            rows.sort();
            rows
        };
        let expected = sorted(&self.plain);
        for run in 0..3 {
            assert!(sorted(&self.quick) == expected, "run {run} differs: {query}");
        }
        let plan = self.quick.rows(&format!("EXPLAIN ANALYZE {query}")).join("\n");
        assert!(plan.contains(shortcut), "{query}\n{plan}");
    }
}

#[test]
fn aggregates_on_codes_are_those_of_the_plain_plan() {
    let scratch = Scratch::new();
    let pair = Pair::with_events(&scratch);
    pair.plain.rows(&scratch.expand("COPY (SELECT * FROM events) TO '$SCRATCH/events.parquet'"));
    let file = scratch.expand("'$SCRATCH/events.parquet'");
    let sources = ["events", "events", "events VERSION AS OF 0", &file];
    let keys = [
        "kind",
        "wide",
        "flag",
        "small",
        "large",
        "runs",
        "price",
        "ratio",
        "upper(kind)",
        "id % 10",
        "date_trunc('hour', __time)",
        "CAST(__time AS DATE)",
        "kind IS NULL",
    ];
    let calls = [
        "count(*)",
        "count(kind)",
        "sum(id)",
        "sum(small)",
        "sum(price * price * price)",
        "avg(runs)",
        "avg(small)",
        "min(large)",
        "max(id)",
        "min(wide)",
        "max(ratio)",
        "max(__time)",
        "bool_or(flag)",
        "count(DISTINCT wide)",
        "count(DISTINCT small)",
        "count(DISTINCT kind) FILTER (WHERE flag)",
        "sum(id) FILTER (WHERE small > 200)",
    ];
    let filters = [
        "id >= 0",
        "id >= 0",
        "kind = 'kind-3'",
        "small > 240",
        "wide LIKE '%me, 12%'",
        "id = 7",
        "small * 0 = 1",
    ];
    let mut dice = Dice(1);
    for _ in 0..50 {
        let mut some = |items: &[&str], least: i64| {
            let count = least + dice.below(3);
            (0..count).map(|_| dice.pick(items).unwrap().to_owned()).collect::<Vec<_>>()
        };
        let (keys, calls) = (some(&keys, 0), some(&calls, 1));
        let source = dice.pick(&sources).unwrap();
        let filter = dice.pick(&filters).unwrap();
        let group_by = if keys.is_empty() { String::new() } else { format!("GROUP BY {}", keys.join(", ")) };
        let list = [keys, calls].concat().join(", ");
        pair.agree(&format!("SELECT {list} FROM {source} WHERE {filter} {group_by}"), "ScanAggregate");
    }
}

#[test]
fn counts_from_the_index_are_those_of_the_rows() {
    let scratch = Scratch::new();
    let pair = Pair::with_events(&scratch);
    for key in ["kind", "wide", "flag", "late", "coalesce(kind, 'none')", "length(wide)"] {
        pair.agree(&format!("SELECT {key}, count(*) FROM events GROUP BY 1"), "ScanAggregate");
        pair.agree(&format!("SELECT count(DISTINCT {key}), count(*) FROM events"), "ScanAggregate");
        pair.agree(&format!("SELECT DISTINCT {key} FROM events"), "ScanAggregate");
    }
    pair.agree("SELECT kind, count(*) FROM events VERSION AS OF 0 GROUP BY 1", "segments_indexed=2");
}

#[test]
fn cached_codes_stay_right_as_the_table_changes() {
    let scratch = Scratch::new();
    let pair = Pair::on(&scratch, None);
    let query = "SELECT kind, count(*), sum(id), count(DISTINCT wide) FROM t GROUP BY 1";
    for change in [
        "CREATE TABLE t AS SELECT 1 AS id, 'a' AS kind, 'x' AS wide",
        "INSERT INTO t VALUES (2, 'b', 'x'), (3, NULL, 'y'), (4, 'a', NULL)",
        "DELETE FROM t WHERE kind = 'a'",
        "CREATE OR REPLACE TABLE t AS SELECT 5 AS id, 'y' AS wide, 'x' AS kind",
        "CREATE OR REPLACE TABLE t AS SELECT 5 AS id, 'y' AS wide, 7 AS kind",
    ] {
        pair.quick.rows(change);
        pair.agree(query, "ScanAggregate");
    }
}

#[test]
fn an_aggregate_gives_way_to_the_plain_plan() {
    let scratch = Scratch::new();
    let pair = Pair::with_events(&scratch);
    let many = "SELECT count(*) FROM (SELECT DISTINCT id, wide, id * 3, id * 5, id * 7 FROM events)";
    pair.agree(many, "gave_way=the keys have too many combinations");

    let small = Pair::on(&scratch, Some(8 << 20));
    let groups = "SELECT count(*), sum(n) FROM (SELECT id, wide, sum(small) AS n FROM events GROUP BY 1, 2)";
    small.agree(groups, "gave_way=the groups do not fit in memory");

    for index in scratch.files("lake/events", ".idx") {
        let mut bytes = std::fs::read(&index).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle..].fill(0);
        std::fs::write(index, bytes).unwrap();
    }
    Pair::on(&scratch, None)
        .agree("SELECT wide, count(*) FROM events GROUP BY 1", "gave_way=an index is damaged");
}

#[test]
fn a_sort_with_a_limit_loses_no_row_to_its_scan() {
    let scratch = Scratch::new();
    let pair = Pair::with_events(&scratch);
    let mut dice = Dice(2);
    for key in ["__time", "small", "large", "wide", "late", "flag", "price", "ratio", "runs", "small * 2"] {
        for order in ["ASC NULLS FIRST", "ASC NULLS LAST", "DESC NULLS FIRST", "DESC NULLS LAST"] {
            let limit = dice.pick(&["1", "10 OFFSET 5", "700"]).unwrap();
            let filter = dice.pick(&["true", "kind = 'kind-2'", "id % 1000 = 3"]).unwrap();
            let query = format!(
                "SELECT id, wide FROM events WHERE {filter} ORDER BY {key} {order}, id LIMIT {limit}"
            );
            pair.agree(&query, ", top=");
        }
    }
    for order in ["count(*) DESC", "sum(small) NULLS FIRST", "sum(small) DESC NULLS LAST", "avg(price)"] {
        pair.agree(
            &format!("SELECT wide FROM events GROUP BY 1 ORDER BY {order}, wide LIMIT 20"),
            ", top=20",
        );
    }
}

#[test]
fn a_sort_by_time_goes_a_band_at_a_time() {
    let scratch = Scratch::new();
    let pair = Pair::on(&scratch, None);
    let check = |table: &str, order: &str, expected: &str| {
        for rows in ["*", "id + 1, __time"] {
            let query = format!("SELECT {rows} FROM {table} WHERE id % 7 <> 0 ORDER BY {order}");
            assert!(pair.quick.rows(&query) == pair.plain.rows(&query), "{query}");
            let plan = pair.quick.rows(&format!("EXPLAIN ANALYZE {query}")).join("\n");
            assert!(
                plan.contains(expected) && plan.contains("bands=") != expected.is_empty(),
                "{query}\n{plan}"
            );
        }
    };
    // Eighteen hours, with the rows of each in no order, and no two at one time.
    let rows = "SELECT to_timestamp(value * 7919 % 64800) AS __time, value AS id, value % 5 AS kind FROM range(4000)";
    pair.plain.rows(&format!("INSERT INTO hours {rows} PARTITIONED BY HOUR"));
    pair.plain.rows(&format!("INSERT INTO clustered {rows} PARTITIONED BY HOUR CLUSTERED BY kind"));
    check("hours", "__time", "bands=3, bands_in_order=3");
    check("hours", "__time DESC", "bands=3, bands_in_order=0");
    check("hours", "__time, id", "bands=3, bands_in_order=0");
    check("clustered", "__time", "bands=3, bands_in_order=0");
    check("hours", "id", "");
    check("(SELECT * FROM hours WHERE random() < 2)", "__time DESC", "bands=3");

    pair.plain.rows("ALTER TABLE hours SET TBLPROPERTIES ('delta.enableDeletionVectors' = 'true')");
    pair.plain.rows("UPDATE hours SET kind = 9 WHERE id % 3 = 0 AND __time < to_timestamp(3600)");
    check("hours", "__time", "bands=4, bands_in_order=3");
    // A late row ties with the last of a band, so the next key must decide between them.
    pair.plain
        .rows("INSERT INTO hours SELECT max(__time), -1, 0 FROM hours WHERE __time < to_timestamp(5 * 3600)");
    check("hours", "__time, id", "bands=4");
}

#[test]
fn a_search_of_whole_buffers_finds_what_like_does() {
    let scratch = Scratch::new();
    let pair = Pair::on(&scratch, None);
    let text = "CASE WHEN value % 11 = 0 THEN NULL WHEN value % 13 = 0 THEN substr(md5(value::STRING), 1, value % 14)
        ELSE repeat('é', value % 40 * (1 + 99 * (value % 500 = 1)::INT)) || md5(value::STRING) END";
    pair.plain.rows(&format!("CREATE TABLE t AS SELECT value AS id, {text} AS note FROM range(20000)"));
    for session in [&pair.quick, &pair.plain] {
        session.rows("SET lakesh.use_index = false");
    }
    for pattern in ["%abc%", "%éa1%", "%a_c12%", "%000%f%", "%ééé%", "%absent%"] {
        pair.agree(&format!("SELECT id FROM t WHERE note LIKE '{pattern}'"), "SegmentScan");
        pair.agree(
            &format!("SELECT count(*), sum(id) FROM t WHERE note NOT LIKE '{pattern}'"),
            "SegmentScan",
        );
    }
}

#[test]
fn the_keys_of_a_join_keep_no_match_from_its_scans() {
    let scratch = Scratch::new();
    let pair = Pair::with_events(&scratch);
    pair.plain.rows(
        "CREATE TABLE few AS SELECT id AS n, kind AS k, wide AS w, small AS s, large AS l, __time AS at, ratio AS r
         FROM events WHERE id % 2210 = 0 OR id = 1919",
    );
    let totals = "SELECT count(*), sum(id), sum(n) FROM";
    for on in [
        "small = s",
        "small IS NOT DISTINCT FROM s",
        "large = l",
        "wide IS NOT DISTINCT FROM w",
        "__time = at",
        "id = s",
        "small = n",
        "kind = k AND small = s AND ratio = r",
    ] {
        pair.agree(&format!("{totals} events JOIN few ON {on}"), "join_filters");
        pair.agree(&format!("{totals} events RIGHT JOIN few ON {on}"), "join_filters");
        pair.agree(&format!("{totals} events FULL JOIN few ON {on}"), "HashJoin");
    }
    for below in [
        "SELECT small, sum(id) AS id FROM events GROUP BY 1",
        "SELECT small, id FROM events UNION ALL SELECT small + 1, id FROM events",
        "SELECT a.small, b.id FROM events a LEFT JOIN events b ON a.small = b.id",
        "SELECT b.small, a.id FROM events a LEFT JOIN events b ON a.large = b.id",
        "SELECT small, id FROM events WHERE small NOT IN (SELECT id FROM events WHERE id % 2 = 0)",
        "SELECT small, id FROM events ORDER BY id LIMIT 5000",
        "SELECT small, row_number() OVER (ORDER BY id) AS id FROM events",
        "SELECT small, sum(id) AS id FROM events GROUP BY ROLLUP (small)",
    ] {
        for on in ["small = s", "small IS NOT DISTINCT FROM s"] {
            pair.agree(&format!("{totals} ({below}) JOIN few ON {on}"), "HashJoin");
        }
    }
    let rounds = "WITH RECURSIVE r(n) AS (SELECT 1::BIGINT UNION ALL SELECT id * 3 FROM r JOIN events ON id = n) SELECT * FROM r";
    pair.agree(rounds, "HashJoin");
}

#[test]
fn a_join_on_unique_numbers_gives_the_rows_of_a_hash_join() {
    let scratch = Scratch::new();
    let pair = Pair::with_events(&scratch);
    for keys in [
        "value * 3 - 300",
        "nullif(value - 100, 0)",
        "value + 9223372036854775000",
        "value - 9223372036854775807",
    ] {
        pair.plain.rows(&format!(
            "CREATE OR REPLACE TABLE ids AS SELECT {keys} AS k, 'the name of ' || value AS name, [value] AS list FROM range(200)"
        ));
        for on in [
            "small = k",
            "small IS NOT DISTINCT FROM k",
            "id + 9223372036854700000 + 75000 * (id < 99)::INT = k",
        ] {
            let rows = "(SELECT * FROM events WHERE id % 7 = 0) AS e";
            pair.agree(&format!("SELECT id, name, list FROM {rows} JOIN ids ON {on}"), "HashJoin");
            pair.agree(&format!("SELECT id, name, list FROM {rows} LEFT JOIN ids ON {on}"), "HashJoin");
            for kind in ["SEMI", "ANTI"] {
                pair.agree(
                    &format!("SELECT count(*), sum(id) FROM events {kind} JOIN ids ON {on}"),
                    "HashJoin",
                );
            }
        }
    }
}

#[test]
fn a_with_query_that_multiplies_its_rows_is_computed_for_each_reader() {
    let scratch = Scratch::new();
    let pair = Pair::on(&scratch, None);
    pair.plain.rows("CREATE TABLE t AS SELECT value AS id, value / 20 AS k FROM range(2000)");
    let query = |extra: &str| {
        format!(
            "WITH pairs AS (SELECT a.id AS a, b.id AS b {extra} FROM t a JOIN t b USING (k))
             SELECT count(*) FROM pairs x JOIN pairs y ON x.a = y.b AND x.b = y.a AND x.r = y.r WHERE x.a < 30"
        )
    };
    let plan_of = |query: &str| pair.quick.rows(&format!("EXPLAIN {query}")).join("\n");
    pair.agree(&query(", k AS r"), "HashJoin");
    assert!(!plan_of(&query(", k AS r")).contains("computed once"));
    pair.agree(&query(", random() AS r"), "computed once");
}

#[test]
fn a_filter_on_keys_makes_no_row_that_the_plain_plan_lacks() {
    let scratch = Scratch::new();
    let pair = Pair::on(&scratch, None);
    for statement in [
        "CREATE TABLE a AS SELECT value AS k, CASE WHEN value = 3000 THEN 0 ELSE 1 END AS d FROM range(4000)",
        "CREATE TABLE excluded AS SELECT 3000 AS k",
        "CREATE TABLE most AS SELECT value AS k FROM range(2990) UNION ALL SELECT 3999",
        "CREATE TABLE b AS SELECT * FROM a",
        "INSERT INTO b VALUES (3000, 5)",
    ] {
        pair.plain.rows(statement);
    }
    // Each would divide by zero if a row of the key 3000 were dropped.
    for below in [
        "SELECT k, 10 % d AS q FROM a WHERE NOT EXISTS (SELECT 1 FROM excluded e WHERE e.k = a.k)",
        "SELECT a.k, 10 % coalesce(e.k, d) AS q FROM a LEFT JOIN excluded e ON e.k = a.k",
        "SELECT k, 10 % sum(d) AS q FROM b GROUP BY k",
    ] {
        pair.agree(&format!("SELECT count(*), sum(q) FROM most JOIN ({below}) USING (k)"), "HashJoin");
    }
}

#[test]
fn an_aggregate_in_two_steps_gives_what_one_step_does() {
    let scratch = Scratch::new();
    let pair = Pair::with_events(&scratch);
    // Some keys have two rows, some none, and one is NULL.
    pair.plain.rows(
        "CREATE TABLE names AS SELECT nullif(value % 400 - 200, 7) AS s, nullif('name ' || value % 9, 'name 3') AS name FROM range(450)",
    );
    let calls =
        "count(*), count(wide), sum(large), sum(price * price), min(wide), max(__time), avg(id), avg(price),
        sum(id) FILTER (WHERE flag), sum(CASE WHEN runs > 100 THEN id END)";
    for rest in [
        "name FROM events JOIN names ON small = s GROUP BY name",
        "upper(name), kind FROM events JOIN names ON small IS NOT DISTINCT FROM s AND flag <> (s > 0) GROUP BY upper(name), kind",
        "name, flag, grouping(flag) FROM events JOIN names ON small = s GROUP BY ROLLUP (name, flag)",
        "kind, flag FROM events GROUP BY CUBE (kind, flag)",
        "name FROM events JOIN names ON small = s WHERE name || kind = 'none' GROUP BY ROLLUP (name)",
    ] {
        pair.agree(&format!("SELECT {calls}, {rest}"), "subtotal");
    }

    // A few common values must not make a column seem to have few.
    pair.plain.rows(
        "CREATE TABLE skewed AS SELECT substr(md5(value::STRING), 1, value % 19 + 1) AS u FROM range(150000)",
    );
    let plan =
        pair.quick.rows("EXPLAIN SELECT length(u), count(*) FROM skewed GROUP BY ROLLUP (1)").join("\n");
    assert!(!plan.contains("subtotal"), "{plan}");

    // Neither a subtotal that is too large nor a row that has no match may make it fail.
    pair.plain.rows(
        "CREATE TABLE huge AS SELECT value % 3 AS s, 4e18::BIGINT * (value % 3 - 1) AS n FROM range(30000)",
    );
    pair.plain
        .rows("CREATE TABLE three AS SELECT value AS s, 'all' AS name, value = 1 AS is_zero FROM range(3)");
    pair.agree("SELECT name, sum(n) FROM huge JOIN three USING (s) GROUP BY 1", "subtotal");
    pair.agree("SELECT name, sum(n * 5) FROM huge JOIN three USING (s) WHERE is_zero GROUP BY 1", "HashJoin");
    pair.quick.fails(
        "SELECT three.s + 0, name, sum(n) FROM huge JOIN three USING (s) GROUP BY 1, 2",
        "integer overflow",
    );
}

#[test]
fn joins_are_ordered_by_what_they_give() {
    let scratch = Scratch::new();
    let pair = Pair::on(&scratch, None);
    pair.plain.rows("CREATE TABLE facts AS SELECT value % 100 AS a, value % 1000 AS b FROM range(50000)");
    pair.plain.rows("CREATE TABLE hundred AS SELECT value AS a, value % 2 AS x FROM range(100)");
    pair.plain.rows("CREATE TABLE thousand AS SELECT value AS b, 'name ' || value AS name FROM range(1000)");
    let query =
        "SELECT sum(x) FROM facts JOIN hundred USING (a) JOIN thousand USING (b) WHERE name LIKE '%e 77_'";
    pair.agree(query, "join_filters");

    // The first child of a join is the side that it holds. The selective table is joined first.
    let plan = pair.quick.rows(&format!("EXPLAIN {query}"));
    let tables = plan.iter().filter_map(|line| line.split("table=").nth(1)?.split(',').next());
    assert_eq!(tables.collect::<Vec<_>>(), ["hundred", "thousand", "facts"]);
}

#[test]
fn decimals_of_any_size_give_the_same_results() {
    let scratch = Scratch::new();
    let pair = Pair::on(&scratch, None);
    pair.plain.rows("CREATE TABLE t (id INT, a DECIMAL(25, 2), b DECIMAL(10, 5))");
    pair.plain.rows("INSERT INTO t VALUES (1, 92233720368547758.07, -99999.99999), (2, -92233720368547758.08, 1), (3, NULL, 0.5)");
    pair.plain.rows("INSERT INTO t VALUES (4, 92233720368547758.08, 2), (5, -1.01, NULL)");
    for filter in ["id < 4", "id > 3"] {
        let query = format!("SELECT a + b, b - a, a * b, 1.5 - a, b * 3, a + NULL FROM t WHERE {filter}");
        pair.agree(&query, "decimal[*]");
    }
}
