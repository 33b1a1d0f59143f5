//! Every statement that writes, each with a lake to run on.

pub struct Case {
    pub setup: String,
    pub statement: &'static str,
    /// Whether it may be run again even after it has committed.
    pub repeats: bool,
    /// Whether it makes more than one commit.
    pub has_steps: bool,
    /// A value that it takes out of every file, while it keeps the earlier versions.
    pub redacts: Option<&'static str>,
}

/// Two days of three rows.
pub const TABLE: &str = "CREATE TABLE t PARTITIONED BY DAY AS
    SELECT CAST(value % 2 * 86400000 AS TIMESTAMP) AS __time, value AS id, 'u' || value AS who FROM range(6)";
pub const INSERT: &str =
    "INSERT INTO t VALUES (TIMESTAMP '1970-01-01', 7, 'u7'), (TIMESTAMP '1970-01-03', 8, 'u8')";
pub const HIDE: &str = "MARK UNUSED t INTERVAL '1970-01-01/P1D'";
pub const LOAD: &str = "LOAD '$SCRATCH/rows.csv' INTO t LABEL 'once'";
pub const LOAD_NEW: &str = "LOAD NEW '$SCRATCH/*.csv' INTO t WITH (settle = 0)";
pub const UPDATE: &str = "UPDATE t SET who = 'x' WHERE id IN (0, 1)";
pub const NAME: &str = "UPDATE t SET who = 'Zebulon' WHERE id IN (2, 3)";
pub const KEEP_HISTORY: &str = "ERASE FROM t WHERE who = 'Zebulon' KEEP HISTORY";
pub const VECTORS: &str = "ALTER TABLE t SET TBLPROPERTIES ('delta.enableDeletionVectors' = true, 'delta.enableChangeDataFeed' = true)";
/// Makes way for a `t` that is built on the old one.
const MOVE: &str = "CREATE TABLE u CLONE t; DROP TABLE t";
const VIEW: &str =
    "CREATE MATERIALIZED VIEW t AS SELECT FLOOR(__time TO DAY) AS __time, count(*) AS n FROM u GROUP BY 1";
const FEATURES: &str =
    "ALTER TABLE t SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name', 'delta.enableRowTracking' = true)";
pub const MERGE: &str = "MERGE WITH SCHEMA EVOLUTION INTO t USING (SELECT *, 1 AS extra FROM '$SCRATCH/rows.csv') s ON t.id = s.id
    WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *";

/// The files that the statements read.
pub const FILES: &[(&str, &str)] = &[
    ("rows.csv", "__time,id,who\n1970-01-02,1,new\n1970-01-04,9,u9\n"),
    (
        "kill.json",
        r#"{"type": "kill", "dataSource": "t", "interval": "1970-01-01/P1D", "markAsUnused": true}"#,
    ),
    (
        "index.json",
        r#"{"type": "index_parallel", "spec": {
          "dataSchema": {"dataSource": "t", "timestampSpec": {"column": "at"},
            "dimensionsSpec": {"dimensions": [{"type": "long", "name": "id"}, "who"]},
            "granularitySpec": {"segmentGranularity": "day", "rollup": false}},
          "ioConfig": {"inputFormat": {"type": "json"},
            "inputSource": {"type": "inline", "data": "{\"at\": \"1970-01-01\", \"id\": 7, \"who\": \"u7\"}"}}}}"#,
    ),
];

impl Case {
    pub fn new(setup: &[&str], statement: &'static str) -> Self {
        Self { setup: setup.join(";"), statement, repeats: false, has_steps: false, redacts: None }
    }

    fn repeats(self) -> Self {
        Self { repeats: true, ..self }
    }

    fn redacts(self, value: &'static str) -> Self {
        Self { redacts: Some(value), ..self.in_steps() }
    }

    fn in_steps(self) -> Self {
        Self { has_steps: true, ..self.repeats() }
    }
}

pub fn all() -> Vec<Case> {
    let set = |properties: &str| format!("ALTER TABLE t SET TBLPROPERTIES ({properties})");
    let keyed = set("'cleanup.policy' = 'compact', 'compaction.key' = 'id'");
    vec![
        Case::new(&[], TABLE),
        Case::new(&[], "CREATE TABLE t LOCATION '$LAKE/.elsewhere/t' AS SELECT 1 AS id"),
        Case::new(&[TABLE, HIDE], "CREATE OR REPLACE TABLE t AS SELECT 1 AS id"),
        Case::new(&[TABLE], "CREATE VIEW v AS SELECT id FROM t"),
        Case::new(&[TABLE, "CREATE VIEW v AS SELECT 1"], "CREATE OR REPLACE VIEW v AS SELECT 2"),
        Case::new(&[TABLE, "CREATE VIEW v AS SELECT 1"], "DROP VIEW v"),
        Case::new(&[], "CREATE SCHEMA db"),
        Case::new(&["CREATE SCHEMA db"], "DROP SCHEMA db"),
        Case::new(&[TABLE, LOAD], "DROP TABLE IF EXISTS t").repeats(),
        Case::new(&[TABLE], INSERT),
        Case::new(&[TABLE, &set("'delta.checkpointInterval' = 2")], INSERT),
        Case::new(&[TABLE], "INSERT OVERWRITE t SELECT __time, id + 1, who FROM t"),
        Case::new(
            &[TABLE],
            "REPLACE INTO t OVERWRITE WHERE __time < TIMESTAMP '1970-01-02' SELECT TIMESTAMP '1970-01-01', 7, 'u7'",
        ),
        Case::new(&[TABLE], LOAD).repeats(),
        Case::new(&[], LOAD).repeats(),
        Case::new(
            &[TABLE, &keyed],
            "LOAD '$SCRATCH/rows.csv' INTO t LABEL 'keyed' WITH (merge_type = 'APPEND')",
        )
        .repeats(),
        Case::new(&[], LOAD_NEW).repeats(),
        Case::new(&[TABLE], LOAD_NEW).repeats(),
        Case::new(
            &[TABLE, &keyed],
            "LOAD NEW '$SCRATCH/*.csv' INTO t WITH (settle = 0, merge_type = 'DELETE')",
        )
        .repeats(),
        Case::new(&[TABLE], "UPDATE t SET id = id + 1 LABEL 'once'").repeats(),
        Case::new(&[TABLE, MOVE], VIEW),
        Case::new(&[TABLE, MOVE, VIEW, "DELETE FROM u WHERE id = 2"], "REFRESH MATERIALIZED VIEW t")
            .repeats(),
        Case::new(&[TABLE, VECTORS, LOAD_NEW, UPDATE, MOVE], "CREATE TABLE t CLONE u"),
        Case::new(&[], "$KAFKA").repeats(),
        Case::new(&[TABLE], "SUBMIT TASK '$SCRATCH/index.json'"),
        Case::new(&[TABLE], "SUBMIT TASK '$SCRATCH/kill.json'").in_steps(),
        Case::new(&[TABLE], UPDATE),
        Case::new(&[TABLE, VECTORS], "DELETE FROM t WHERE id = 2"),
        Case::new(&[TABLE], MERGE),
        Case::new(&[TABLE, VECTORS], MERGE),
        Case::new(&[TABLE], "ALTER TABLE t ADD COLUMNS (extra INT)"),
        Case::new(&[TABLE, HIDE], "ALTER TABLE t RENAME COLUMN who TO name"),
        Case::new(&[TABLE, HIDE], FEATURES),
        Case::new(&[TABLE, FEATURES], MERGE),
        Case::new(&[TABLE, FEATURES, NAME, "ALTER TABLE t RENAME COLUMN id TO n"], KEEP_HISTORY)
            .redacts("Zebulon"),
        Case::new(
            &[TABLE, &set("'delta.enableTypeWidening' = true"), HIDE],
            "MERGE WITH SCHEMA EVOLUTION INTO t USING (SELECT 1 AS id) s ON t.id = s.id WHEN MATCHED THEN UPDATE SET id = 0.5",
        ),
        Case::new(&[TABLE, VECTORS, "DELETE FROM t WHERE id = 2"], HIDE),
        Case::new(&[TABLE, HIDE], "MARK USED t ALL"),
        Case::new(&[TABLE, UPDATE, HIDE], "KILL t ALL").repeats(),
        Case::new(&[TABLE, UPDATE, HIDE], "RESTORE t TO VERSION AS OF 0"),
        Case::new(&[TABLE, INSERT], "OPTIMIZE t").repeats(),
        Case::new(&[TABLE, UPDATE, HIDE], "VACUUM t RETAIN 0 HOURS").repeats(),
        Case::new(&[TABLE, &set("'retention.ms' = 1000, 'file.delete.delay.ms' = 0")], "CLEAN t").in_steps(),
        Case::new(&[TABLE, &keyed, "INSERT INTO t VALUES (TIMESTAMP '1970-01-03', 0, 'later')"], "CLEAN ALL")
            .in_steps(),
        Case::new(&[TABLE, VECTORS, UPDATE, HIDE], "ERASE FROM t WHERE id IN (2, 3)").in_steps(),
        Case::new(&[TABLE, VECTORS, &set("'delta.checkpointInterval' = 2"), NAME, HIDE], KEEP_HISTORY)
            .redacts("Zebulon"),
        Case::new(
            &[TABLE, NAME, "ERASE FROM t WHERE id = 5", UPDATE, "CREATE TABLE u AS SELECT * FROM t"],
            "ERASE FROM ALL TABLES WHERE who = 'Zebulon' KEEP HISTORY BY (id) REQUEST 'r'",
        )
        .redacts("Zebulon"),
        Case::new(
            &[TABLE, NAME, "DELETE FROM t WHERE id IN (2, 3)", "VACUUM t RETAIN 0 HOURS", UPDATE],
            "ERASE FROM t WHERE who = 'Zebulon'",
        )
        .redacts("Zebulon"),
        Case::new(
            &[
                TABLE,
                NAME,
                "INSERT INTO t VALUES (TIMESTAMP '2999-01-01', 7, 'u7')",
                &set("'retention.ms' = 1000, 'retention.strict' = true, 'file.delete.delay.ms' = 0"),
            ],
            "CLEAN t",
        )
        .redacts("Zebulon"),
    ]
}
