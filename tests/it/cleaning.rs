//! `CLEAN`, on a clock that stands still: the boundaries of Kafka's and Druid's rules.

use std::collections::BTreeMap;

use lakesh::{Options, Session};

use crate::delta_rs;
use crate::support::{Clock, Dice, Scratch, Sql};

const DAY: i64 = 86_400_000;
const NOTHING: &str = "0 0 0";

struct Lake {
    scratch: Scratch,
    clock: Clock,
    session: Session,
}

impl Lake {
    /// It is 2025-01-10, and the table `t` is cut by day.
    fn new(properties: &str) -> Self {
        let (scratch, clock) = (Scratch::new(), Clock::at("2025-01-10T00:00:00Z"));
        let session = scratch.session_on(&clock);
        session.rows("CREATE TABLE t (__time TIMESTAMP, k INT, seq INT, v STRING) PARTITIONED BY DAY");
        let lake = Self { scratch, clock, session };
        lake.set(properties);
        lake
    }

    fn keyed(properties: &str) -> Self {
        let lake = Self::new(
            "'cleanup.policy' = 'compact', 'compaction.key' = 'k', 'compaction.order' = 'seq', 'compaction.tombstone' = 'v IS NULL'",
        );
        lake.set(properties);
        lake
    }

    fn set(&self, properties: &str) {
        self.session.rows(&format!("ALTER TABLE t SET TBLPROPERTIES ({properties})"));
    }

    fn insert(&self, rows: &str) {
        self.session.rows(&format!("INSERT INTO t VALUES {rows}"));
    }

    /// A segment of one row on each of these days of January.
    fn insert_days(&self, days: &[u32]) {
        days.iter().for_each(|day| self.insert(&format!("('2025-01-{day:02}', {day}, 1, 'x')")));
    }

    /// Expired, killed and compacted. A dry run must foresee them.
    #[track_caller]
    fn clean(&self) -> String {
        let foreseen = self.session.rows("CLEAN t DRY RUN");
        assert_eq!(self.session.rows("CLEAN t"), foreseen);
        assert_eq!(
            delta_rs::scan(&self.scratch.path("lake/t"), None),
            delta_rs::ours(&self.session, "SELECT * FROM t")
        );
        foreseen.concat()
    }

    fn keys(&self) -> Vec<String> {
        self.session.rows("SELECT k FROM t ORDER BY k, seq")
    }

    fn sizes(&self) -> Vec<i64> {
        let sizes = self.session.rows(r#"SELECT size FROM sys.segments WHERE is_used ORDER BY "start""#);
        sizes.iter().map(|size| size.parse().unwrap()).collect()
    }
}

#[test]
fn a_segment_goes_by_size_only_if_the_rest_still_reach_the_limit() {
    let lake = Lake::new("'retention.keep.active' = 'false'");
    lake.insert_days(&[1, 2, 3]);
    let [_, second, third] = lake.sizes()[..] else { panic!() };
    for (limit, expired) in
        [(second + third + 1, 0), (second + third, 1), (third + 1, 1), (third, 2), (1, 2), (0, 3), (-5, 0)]
    {
        lake.set(&format!("'retention.bytes' = '{limit}'"));
        assert_eq!(lake.session.rows("CLEAN t DRY RUN"), [format!("{expired} 0 0")], "{limit}");
    }
    lake.set("'retention.bytes' = '0', 'retention.keep.active' = 'true'");
    assert_eq!((lake.clean(), lake.keys()), ("2 0 0".into(), vec!["3".into()]));
}

#[test]
fn a_segment_goes_by_time_once_its_newest_row_is_strictly_too_old() {
    let lake = Lake::new("'retention.hours' = '24'");
    lake.insert("('2025-01-09 00:00:00', 1, 1, 'old'), ('2025-01-09 12:00:00', 2, 1, 'newest'), ('2025-02-01', 3, 1, 'future')");
    lake.clock.pass(DAY / 2);
    assert_eq!(lake.clean(), NOTHING);
    lake.clock.pass(1);
    lake.session.rows("CLEAN t DRY RUN");
    let account = lake.session.take_warnings().concat();
    assert!(account.contains("t_2025-01-09T00") && account.contains("retention.hours = 24"), "{account}");
    assert_eq!(lake.clean(), "1 0 0");
    assert_eq!(lake.keys(), ["3"]);
}

#[test]
fn an_expired_segment_can_come_back_until_the_delay_has_passed_since_its_marking() {
    let lake = Lake::new("'retention.ms' = '1000'");
    lake.insert_days(&[1, 2, 3, 4]);
    lake.session.rows("MARK UNUSED t INTERVAL '2025-01-03/P1D'");
    assert_eq!(lake.clean(), "2 0 0");
    lake.set("'retention.ms' = '-1'");
    lake.session.rows("MARK USED t INTERVAL '2025-01-02/P1D'");
    lake.clock.pass(DAY - 1);
    assert_eq!(lake.clean(), NOTHING);
    lake.clock.pass(1);
    assert_eq!(lake.clean(), "0 1 0");
    lake.session.rows("MARK USED t ALL");
    assert_eq!(lake.keys(), ["2", "3", "4"]);
    assert_eq!(lake.scratch.files("lake/t", ".parquet").len(), 3);
}

#[test]
fn the_first_rule_that_matches_a_chunk_decides() {
    let lake = Lake::new("'retention.keep.active' = 'false'");
    lake.insert_days(&[1, 5, 7, 9, 20]);
    let (drop, three_days) = (r#"{"type": "dropForever"}"#, r#""period": "P3D""#);
    for (rules, kept) in [
        (format!(r#"{{"type": "loadByPeriod", {three_days}}}, {drop}"#), &["7", "9", "20"][..]),
        (format!(r#"{{"type": "loadByPeriod", {three_days}, "includeFuture": false}}, {drop}"#), &["7", "9"]),
        (format!(r#"{{"type": "dropBeforeByPeriod", {three_days}}}"#), &["7", "9", "20"]),
        (format!(r#"{{"type": "dropByPeriod", {three_days}}}"#), &["1", "5"]),
        (format!(r#"{{"type": "loadByInterval", "interval": "2025-01-05T12/PT1H"}}, {drop}"#), &["5"]),
        (
            r#"{"type": "dropByInterval", "interval": "2025-01-01T01/2025-01-07T23"}"#.into(),
            &["1", "7", "9", "20"],
        ),
        (
            format!(r#"{{"type": "loadForever", "tieredReplicants": {{"hot": 2}}}}, {drop}"#),
            &["1", "5", "7", "9", "20"],
        ),
    ] {
        lake.set(&format!("'retention.rules' = '[{rules}]'"));
        lake.clean();
        assert_eq!(lake.keys(), kept, "{rules}");
        lake.session.rows("MARK USED t ALL");
    }
}

#[test]
fn retention_reads_no_data_file() {
    let lake = Lake::new("'retention.ms' = '0', 'file.delete.delay.ms' = '0'");
    lake.insert_days(&[1, 2, 3]);
    lake.scratch
        .files("lake/t", ".parquet")
        .iter()
        .for_each(|file| std::fs::write(file, "not Parquet").unwrap());
    assert_eq!(lake.scratch.session().rows("CLEAN t"), ["2 2 0"]);
}

#[test]
fn the_dirty_share_must_be_strictly_above_the_ratio() {
    let lake = Lake::keyed("'min.cleanable.dirty.ratio' = '1'");
    lake.insert("('2025-01-01', 1, 1, 'a'), ('2025-01-02', 1, 2, 'b')");
    assert_eq!(lake.clean(), NOTHING);
    lake.set("'min.cleanable.dirty.ratio' = '0.99'");
    assert_eq!(lake.clean(), "0 0 1");

    lake.insert("('2025-01-03', 1, 3, 'c')");
    let [clean, dirty] = lake.sizes()[..] else { panic!() };
    let share = dirty as f64 / (clean + dirty) as f64;
    lake.set(&format!("'min.cleanable.dirty.ratio' = '{share}'"));
    assert_eq!(lake.clean(), NOTHING);
    lake.set(&format!("'min.cleanable.dirty.ratio' = '{}'", share - 1e-9));
    assert_eq!(lake.clean(), "0 0 1");
}

#[test]
fn a_row_in_the_tail_supersedes_nothing_yet() {
    let lake =
        Lake::keyed(&format!("'min.cleanable.dirty.ratio' = '0', 'min.compaction.lag.ms' = '{}'", 2 * DAY));
    lake.insert("('2025-01-01', 1, 1, 'a'), ('2025-01-02', 1, 2, 'b'), ('2025-01-09', 1, 3, 'c')");
    assert_eq!(lake.clean(), "0 0 1");
    lake.clock.pass(DAY - 1);
    assert_eq!(lake.clean(), NOTHING);
    lake.clock.pass(1);
    assert_eq!(lake.clean(), "0 0 1");
    assert_eq!(lake.session.rows("SELECT v FROM t"), ["c"]);
}

#[test]
fn the_greatest_lag_overrides_the_ratio() {
    let lake =
        Lake::keyed(&format!("'min.cleanable.dirty.ratio' = '1', 'max.compaction.lag.ms' = '{}'", 9 * DAY));
    lake.insert("('2025-01-01', 1, 1, 'a'), ('2025-01-02', 1, 2, 'b')");
    assert_eq!(lake.clean(), NOTHING);
    lake.clock.pass(1);
    assert_eq!(lake.clean(), "0 0 1");
}

#[test]
fn a_tombstone_lasts_from_the_pass_that_first_kept_it() {
    let lake = Lake::keyed("'delete.retention.ms' = '1000'");
    lake.insert("('2025-01-01', 1, 1, 'a'), ('2025-01-02', 1, 2, NULL), ('2025-01-02', 2, 1, '')");
    lake.clock.pass(DAY);
    assert_eq!(lake.clean(), "0 0 1");
    lake.clock.pass(999);
    assert_eq!(lake.clean(), NOTHING);
    lake.clock.pass(1);
    assert_eq!(lake.clean(), "0 0 1");
    assert_eq!(lake.keys(), ["2"]);
}

#[test]
fn a_tombstone_stays_while_an_unused_segment_holds_its_key() {
    let lake = Lake::keyed("'delete.retention.ms' = '0', 'min.cleanable.dirty.ratio' = '0'");
    lake.insert("('2025-01-01', 1, 1, 'hidden'), ('2025-01-02', 1, 2, NULL)");
    lake.session.rows("MARK UNUSED t INTERVAL '2025-01-01/P1D'");
    assert_eq!([lake.clean(), lake.clean()], [NOTHING; 2]);
    lake.session.rows("MARK USED t ALL");
    lake.clean();
    assert!(lake.keys().is_empty());
}

#[test]
fn retention_does_not_take_a_tombstone_before_it_has_done_its_work() {
    let lake = Lake::keyed(&format!(
        "'cleanup.policy' = 'compact,delete', 'min.cleanable.dirty.ratio' = '1', 'retention.ms' = '{}'",
        5 * DAY
    ));
    lake.insert("('2025-01-01', 1, 2, NULL), ('2025-01-08', 1, 1, 'deleted'), ('2025-01-09', 2, 1, 'other')");
    assert_eq!(lake.clean(), "1 0 1");
    assert_eq!(lake.keys(), ["2"]);
}

#[test]
fn compaction_is_one_commit_that_leaves_other_segments_alone() {
    let lake = Lake::keyed("'delta.enableChangeDataFeed' = 'true'");
    lake.insert("('2025-01-01', 1, 1, 'loses'), ('2025-01-01', 2, 1, 'stays'), ('2025-01-02', 1, 2, 'wins')");
    let second_day = r#"SELECT path FROM sys.segments WHERE "start" = '2025-01-02'"#;
    let before = lake.session.rows(second_day);
    assert_eq!(lake.clean(), "0 0 1");
    assert_eq!(lake.session.rows(second_day), before);
    assert_eq!(
        lake.session.rows("SELECT v, _change_type, _commit_version FROM table_changes('t', 4)"),
        ["loses delete 4"]
    );
    assert_eq!(lake.clean(), NOTHING);
    assert!(lake.session.rows("DESCRIBE HISTORY t LIMIT 1")[0].starts_with("4 "));
}

#[test]
fn compaction_agrees_with_a_map_of_the_winners() {
    for (seed, vectors) in [(1, false), (2, true)] {
        let lake = Lake::keyed(&format!(
            "'delete.retention.ms' = '0', 'min.cleanable.dirty.ratio' = '0.3', 'delta.enableDeletionVectors' = '{vectors}'"
        ));
        let (mut dice, mut winners) = (Dice(seed), BTreeMap::new());
        for round in 0..8 {
            let mut row = |seq| {
                let (key, is_gone) = (dice.below(12), dice.one_in(4));
                winners.insert(key, (!is_gone).then_some(seq));
                format!(
                    "('2025-01-0{}', {key}, {seq}, {})",
                    1 + dice.below(3),
                    if is_gone { "NULL" } else { "'x'" }
                )
            };
            lake.insert(&(round * 10..round * 10 + 10).map(&mut row).collect::<Vec<_>>().join(", "));
            lake.clean();
            let live: Vec<_> =
                winners.iter().filter_map(|(key, seq)| Some(format!("{key} {}", (*seq)?))).collect();
            let latest =
                "SELECT k, seq, v FROM t QUALIFY row_number() OVER (PARTITION BY k ORDER BY seq DESC) = 1";
            assert_eq!(
                lake.session.rows(&format!("SELECT k, seq FROM ({latest}) WHERE v IS NOT NULL ORDER BY k")),
                live
            );
        }
    }
}

#[test]
fn more_keys_than_fit_in_memory_spill() {
    let lake = Lake::keyed("'min.cleanable.dirty.ratio' = '0'");
    lake.session
        .rows("INSERT INTO t SELECT to_timestamp(value), value % 100000, value, 'x' FROM range(200000)");
    let mut options = Options::default();
    options.memory_limit = Some(8 << 20);
    let small = Session::open(lake.scratch.path("lake").to_str().unwrap(), &options).unwrap();
    assert_eq!(small.rows("CLEAN t"), ["0 0 100000"]);
    assert_eq!(lake.session.rows("SELECT count(*), min(seq), max(seq) FROM t"), ["100000 100000 199999"]);
}

#[test]
fn one_tables_failure_does_not_stop_the_others() {
    let lake = Lake::new("'retention.ms' = '0'");
    lake.insert_days(&[1, 2]);
    lake.session.rows("CREATE TABLE broken TBLPROPERTIES ('cleanup.policy' = 'compact', 'compaction.key' = 'k') AS SELECT * FROM t");
    lake.scratch.files("lake/broken", ".parquet").iter().for_each(|file| std::fs::remove_file(file).unwrap());
    lake.scratch.run(&["-e", "CLEAN ALL"]).failure("cannot clean broken");
    assert_eq!(lake.keys(), ["2"]);
}

#[test]
fn cleaning_beside_running_loads_loses_no_winner() {
    let lake = Lake::keyed("'min.cleanable.dirty.ratio' = '0'");
    std::thread::scope(|scope| {
        let loader = scope.spawn(|| {
            let session = lake.scratch.session();
            (0..20).for_each(|seq| {
                _ = session.rows(&format!("INSERT INTO t VALUES ('2025-01-01', {}, {seq}, 'x')", seq % 4))
            });
        });
        while !loader.is_finished() {
            lake.session.rows("CLEAN ALL");
        }
    });
    lake.clean();
    assert_eq!(lake.session.rows("SELECT seq FROM t ORDER BY k"), ["16", "17", "18", "19"]);
}
