//! Statements that race: forced into every order in pairs, and left to chance in a crowd of processes.

use std::process::Stdio;
use std::sync::{Arc, OnceLock};

use lakesh::{ErrorKind, Session};

use super::cases::{HIDE, INSERT, KEEP_HISTORY, LOAD, LOAD_NEW, MERGE, NAME, TABLE, UPDATE, VECTORS};
use super::lab::{inspect, prepare};
use super::tap::{overtaken, trace};
use super::{is_long, sum_over};
use crate::clouds::Cloud;
use crate::erasure::witness;
use crate::support::{Dice, Run, Scratch, Sql};

const VACUUM: &str = "VACUUM t RETAIN 0 HOURS";
const KILL: &str = "KILL t ALL";
const ERASE: &str = "ERASE FROM t WHERE id = 0";
const DELETE_KEYS: &str = "LOAD '$SCRATCH/rows.csv' INTO t WITH (merge_type = 'DELETE')";
const LABELLED: &str = "UPDATE t SET id = id + 1 LABEL 'once'";

const REPLACE: &str = "REPLACE INTO t OVERWRITE WHERE __time >= '1970-01-01' AND __time < '1970-01-02'
    SELECT TIMESTAMP '1970-01-01' AS __time, 0 AS id, 'only' AS who";
const KEYED: &str = "ALTER TABLE t SET TBLPROPERTIES ('cleanup.policy' = 'compact', 'compaction.key' = 'id')";

/// The lake, and two statements. Each takes its turn at being the one that is overtaken.
const PAIRS: &[(&[&str], [&str; 2])] = &[
    (&[TABLE, HIDE], ["MARK USED t ALL", KILL]),
    (&[TABLE, UPDATE], ["RESTORE t TO VERSION AS OF 0", VACUUM]),
    (&[TABLE, HIDE], ["RESTORE t TO VERSION AS OF 0", KILL]),
    (&[TABLE], [INSERT, VACUUM]),
    (&[TABLE], [HIDE, VACUUM]),
    (&[], [TABLE, "CREATE TABLE t AS SELECT 'other' AS name"]),
    (&[TABLE], [LOAD, LOAD]),
    (&[TABLE], [LOAD_NEW, LOAD_NEW]),
    (&[TABLE], [LOAD_NEW, VACUUM]),
    (&[TABLE], [LOAD_NEW, ERASE]),
    (&[TABLE, NAME], [LOAD_NEW, KEEP_HISTORY]),
    (&[TABLE, KEYED], [DELETE_KEYS, ERASE]),
    (&[TABLE, KEYED, NAME], [DELETE_KEYS, KEEP_HISTORY]),
    (&[TABLE, KEYED], [DELETE_KEYS, VACUUM]),
    (&[TABLE], [LABELLED, LABELLED]),
    (&[TABLE, INSERT], [UPDATE, "OPTIMIZE t"]),
    (&[TABLE], [UPDATE, HIDE]),
    (&[TABLE], [INSERT, "ERASE FROM t WHERE id = 2"]),
    (&[TABLE, NAME], [INSERT, KEEP_HISTORY]),
    (&[TABLE, VECTORS, NAME], [UPDATE, KEEP_HISTORY]),
    (&[TABLE, NAME, UPDATE], ["RESTORE t TO VERSION AS OF 1", KEEP_HISTORY]),
    (&[TABLE, NAME, UPDATE], [VACUUM, KEEP_HISTORY]),
    (&[TABLE, NAME], [ERASE, KEEP_HISTORY]),
    (&[TABLE, NAME, HIDE], [KILL, KEEP_HISTORY]),
    (&[TABLE], [ERASE, "ERASE FROM t WHERE id = 2"]),
    (&[TABLE, HIDE], [ERASE, VACUUM]),
    (&[TABLE, HIDE], [ERASE, KILL]),
    (&[TABLE], [INSERT, "DROP TABLE t"]),
    (&[TABLE], [MERGE, "INSERT INTO t VALUES (TIMESTAMP '1970-01-04', 9, 'first')"]),
    (&[TABLE], [MERGE, "DELETE FROM t WHERE id = 1"]),
    (&[TABLE, VECTORS], [MERGE, UPDATE]),
    (&[TABLE], [REPLACE, INSERT]),
    (&[TABLE], [REPLACE, UPDATE]),
    (&[TABLE], ["ALTER TABLE t RENAME COLUMN who TO name", INSERT]),
    (&[TABLE], ["ALTER TABLE t ADD CONSTRAINT small CHECK (id < 7)", INSERT]),
    (&[TABLE], ["ALTER TABLE t DROP COLUMN who", HIDE]),
    (&[TABLE, KEYED, LOAD], ["CLEAN t", "DELETE FROM t WHERE who = 'new'"]),
    (&[TABLE, KEYED, LOAD], ["CLEAN t", INSERT]),
    (
        &[TABLE],
        [
            "INSERT INTO t VALUES ('1970-01-03', 2, 'again'), ('1970-01-04', 9, 'u9')",
            "ERASE FROM t WHERE id = 2",
        ],
    ),
];

/// Runs one statement whole, just before each storage call of the other. What comes of it must be
/// what comes of running them one after the other, in some order.
pub fn overtake(scratch: fn() -> Scratch) {
    let ordered: Vec<_> = PAIRS.iter().flat_map(|(setup, [a, b])| [(setup, a, b), (setup, b, a)]).collect();
    let races = sum_over(&ordered, |number, (setup, slow, fast)| {
        let scratch = scratch();
        prepare(&scratch, &scratch.session(), &setup.join(";"));
        let (before, slow, fast) = (scratch.image(), scratch.expand(slow), scratch.expand(fast));
        let are_erasures = slow.starts_with("ERASE") && fast.starts_with("ERASE");
        // A commit that took a version which an erasure had freed knows so by its file's time. Azure's
        // times are in whole seconds, so they may not tell.
        let may_tie = scratch.remote.as_ref().is_some_and(|remote| remote.server.cloud == Cloud::Azure)
            && fast.starts_with("ERASE")
            && fast != KEEP_HISTORY;
        let succeeds = |session: Session, sql: &str| session.cells(sql).is_ok();
        let outcome =
            |slow_ok: bool, fast_ok: bool, how: &str| (slow_ok, fast_ok, inspect(&scratch, how).content);

        let calls = trace(|surroundings| _ = scratch.session_in(surroundings).rows(&slow));
        let slow_first = outcome(true, succeeds(scratch.session(), &fast), "in order");
        scratch.restore(&before);
        scratch.session().rows(&fast);
        let fast_first = outcome(succeeds(scratch.session(), &slow), true, "in reverse");

        let (commit, other) =
            (calls.iter().position(|is_commit| *is_commit), Dice(number as u64).below(calls.len() as i64));
        let chosen: Vec<usize> = (0..calls.len())
            .filter(|at| {
                is_long()
                    || commit.is_some_and(|commit| (commit..=commit + 1).contains(at))
                    || *at == other as usize
            })
            .collect();
        for &at in &chosen {
            scratch.restore(&before);
            let overtake = {
                let (rival, fast, fast_ok) = (scratch.session(), fast.clone(), OnceLock::new());
                Arc::new(move || *fast_ok.get_or_init(|| rival.cells(&fast).is_ok()))
            };
            let in_time = overtake.clone();
            let (surroundings, _) = overtaken(at, |_| true, move || in_time());
            let result = match scratch.session_in(surroundings).cells(&slow) {
                // An erasure cannot confirm its commit once another has cut that off the log.
                Err(error) if error.kind() == ErrorKind::OutcomeUnknown && (are_erasures || may_tie) => {
                    scratch.session().cells(&slow)
                }
                result => result,
            };
            let how = format!("{slow}\novertaken at call {at} by {fast}\n{result:?}");
            let found = outcome(result.is_ok(), overtake(), &how);
            assert!(
                found == slow_first || found == fast_first,
                "{how}\n{found:#?}\n{slow_first:#?}\n{fast_first:#?}"
            );
            if [&slow, &fast].contains(&&KEEP_HISTORY.to_owned()) {
                assert_eq!(witness::traces(&scratch, "Zebulon"), [""; 0], "{how}");
                let versions = witness::versions(&scratch, witness::latest_version(&scratch));
                assert!(
                    versions.iter().all(|it| it.ours.is_none() || it.ours == it.theirs),
                    "{how}\n{versions:#?}"
                );
                let gives_up_history =
                    [&slow, &fast].iter().any(|sql| [VACUUM, KILL, ERASE].contains(&sql.as_str()));
                assert!(
                    gives_up_history || versions.iter().all(|it| it.ours.is_some()),
                    "{how}\n{versions:#?}"
                );
            }
        }
        chosen.len()
    });
    println!("{races} forced races between {} pairs of statements", PAIRS.len());
}

#[test]
fn a_statement_that_is_overtaken_acts_as_if_it_came_first_or_second() {
    overtake(Scratch::new);
}

/// Starts a process for each script before it waits for any.
fn race(scratch: &Scratch, scripts: impl Iterator<Item = String>) -> Vec<Run> {
    let start = |sql: String| {
        let mut command = scratch.command();
        command
            .args(["--keep-going", "--format", "csv", "-e", &sql])
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
    };
    let children: Vec<_> = scripts.map(start).collect();
    let waits: Vec<_> =
        children.into_iter().map(|child| std::thread::spawn(|| child.unwrap().wait_with_output())).collect();
    waits.into_iter().map(|wait| wait.join().unwrap().unwrap().into()).collect()
}

/// Ten accounts that hold 1,000 together, and no row twice.
const AUDIT: &str = "SELECT sum(amount), count(*) FILTER (WHERE kind = 'account'), count(*) - count(DISTINCT kind || id) FROM t;";

/// Returns how many statements ran. On odd seeds there are deletion vectors, and on every other
/// pair of seeds a process that restores.
fn crowd(scratch: &Scratch, seed: u64, rounds: i64) -> usize {
    let (mut dice, restores, mut balances) = (Dice(seed), seed % 4 >= 2, [100; 10]);
    scratch.csv(&format!(
        "CREATE TABLE t PARTITIONED BY DAY TBLPROPERTIES ('delta.enableDeletionVectors' = {}, 'delta.checkpointInterval' = 10) AS
         SELECT CAST(value % 2 * 86400000 AS TIMESTAMP) AS __time, 'account' AS kind, value AS id, 100 AS amount FROM range(10)",
        seed % 2 == 1
    ));
    let script = |statement: &mut dyn FnMut(i64) -> String| (0..rounds).map(statement).collect::<String>();
    let append = |kind: &str, day: u8, id: i64| {
        format!("INSERT INTO t VALUES (TIMESTAMP '1970-01-0{day}', '{kind}', {id}, 0);")
    };
    let loads = script(&mut |id| {
        scratch.write(&format!("{id}.csv"), format!("__time,kind,id,amount\n1970-01-03,loaded,{id},0\n"));
        format!("LOAD '{id}.csv' INTO t LABEL 'l{id}';")
    });
    let mut transfer = |_| {
        let (from, amount) = (dice.below(10), dice.below(20));
        let to = (from + 1 + dice.below(9)) % 10;
        (balances[from as usize], balances[to as usize]) =
            (balances[from as usize] - amount, balances[to as usize] + amount);
        format!(
            "UPDATE t SET amount = amount + CASE id WHEN {from} THEN -{amount} ELSE {amount} END WHERE kind = 'account' AND id IN ({from}, {to});"
        )
    };
    let writers = [
        script(&mut |id| append("a", 3, id)),
        script(&mut |id| append("b", 3, id)),
        loads.clone(),
        loads.clone(),
        script(&mut transfer),
        script(&mut transfer),
        script(&mut |id| {
            append("scrap", 9, id)
                + "MARK UNUSED t INTERVAL '1970-01-09/P1D'; MARK USED t ALL; MARK UNUSED t INTERVAL '1970-01-09/P1D';"
        }),
        script(&mut |_| "KILL t ALL;".into()),
        script(&mut |id| append("secret", 3, id) + "ERASE FROM t WHERE kind = 'secret' KEEP HISTORY;"),
        script(&mut |_| format!("OPTIMIZE t; {VACUUM};")),
    ];
    let restorer =
        script(&mut |_| "RESTORE t TO TIMESTAMP AS OF now() - INTERVAL '100 milliseconds';".into());
    let scripts: Vec<String> = writers
        .iter()
        .cloned()
        .chain([AUDIT.repeat(3 * rounds as usize)])
        .chain(restores.then_some(restorer))
        .collect();
    let runs = race(scratch, scripts.iter().cloned());
    for (run, script) in runs.iter().zip(&writers) {
        assert_eq!(run.code, Some(0), "seed {seed}: {script}\n{}", run.stderr);
    }
    for error in runs[writers.len()..]
        .iter()
        .flat_map(|run| run.stderr.lines())
        .filter(|line| line.starts_with("Error"))
    {
        let clear =
            ["run the statement again", "can no longer be read", "has no version as of", "run it again"];
        assert!(clear.iter().any(|words| error.contains(words)), "seed {seed}: {error}");
    }
    assert!(
        runs[writers.len()].stdout.lines().all(|line| line == "1000,10,0"),
        "seed {seed}: {:?}",
        runs[writers.len()]
    );

    // A restore takes back loads with their labels, so they can be made again.
    scratch.csv(&loads);
    assert_eq!(
        scratch.csv(&format!("{AUDIT} SELECT count(*) FROM t WHERE kind = 'loaded'")),
        format!("1000,10,0\n{rounds}\n"),
        "seed {seed}"
    );
    if !restores {
        assert_eq!(
            scratch.csv("SELECT count(*) FROM t WHERE kind IN ('a', 'b')"),
            format!("{}\n", 2 * rounds)
        );
        assert_eq!(
            scratch.session().rows("SELECT amount FROM t WHERE kind = 'account' ORDER BY id"),
            balances.map(|sum| sum.to_string())
        );
    }
    inspect(scratch, &format!("seed {seed}"));
    scripts.concat().matches(';').count()
}

pub fn crowds(scratch: fn() -> Scratch) {
    let (seeds, rounds) = if is_long() { (0..20, 20) } else { (1..3, 3) };
    let statements: usize = seeds.clone().map(|seed| crowd(&scratch(), seed, rounds)).sum();
    println!("{statements} statements in {} crowds", seeds.count());
}

#[test]
fn a_crowd_of_processes_loses_and_doubles_nothing() {
    crowds(Scratch::new);
}

#[test]
fn racing_appends_all_land_under_ids_of_their_own() {
    let scratch = Scratch::new();
    let insert =
        |n| format!("INSERT INTO t SELECT TIMESTAMP '2020-01-01' AS __time, {n} AS n PARTITIONED BY DAY;");
    let runs = race(&scratch, (1..=4).map(|n| insert(n).repeat(4)));
    let answers: String = runs.into_iter().map(Run::success).collect();
    let mut versions: Vec<u32> =
        answers.lines().map(|row| row.split(',').next().unwrap().parse().unwrap()).collect();
    versions.sort();
    assert_eq!(versions, Vec::from_iter(0..16));
    assert_eq!(
        scratch.csv("SELECT sum(n) FROM t; SELECT count(DISTINCT segment_id) FROM sys.segments"),
        "40\n16\n"
    );
}

#[test]
fn of_racing_creates_exactly_one_wins() {
    let scratch = Scratch::new();
    let runs = race(&scratch, (0..4).map(|n| format!("CREATE TABLE t AS SELECT {n} AS n")));
    let (winners, losers): (Vec<_>, Vec<_>) =
        runs.into_iter().enumerate().partition(|(_, run)| run.code == Some(0));
    assert_eq!(winners.len(), 1, "{winners:?} {losers:?}");
    losers.into_iter().for_each(|(_, run)| drop(run.failure("exists")));
    assert_eq!(scratch.csv("SELECT n FROM t"), format!("{}\n", winners[0].0));
    assert_eq!(scratch.files("lake/t", ".parquet").len(), 1);
}

#[test]
fn racing_rewrites_lose_no_update() {
    let scratch = Scratch::new();
    scratch.csv("CREATE TABLE t AS SELECT 0 AS n");
    let runs = race(&scratch, (0..4).map(|_| "INSERT OVERWRITE t SELECT n + 1 FROM t".to_owned()));
    runs.into_iter().for_each(|run| drop(run.success()));
    assert_eq!(scratch.csv("SELECT n FROM t"), "4\n");
}

#[test]
fn racing_erasures_each_take_their_own_row_once() {
    for round in 0..if is_long() { 40 } else { 2 } {
        let scratch = Scratch::new();
        scratch.csv("CREATE TABLE t AS SELECT value AS id, value % 6 AS who FROM range(18)");
        // If one ran twice, its subquery would find another row.
        let erase = |who: usize| {
            let keep = if who < round % 2 * 2 { "KEEP HISTORY" } else { "" };
            format!("ERASE FROM t WHERE id IN (SELECT min(id) FROM t WHERE who = {who}) {keep} REQUEST 'r'")
        };
        let runs = race(&scratch, (0..6).map(erase));
        let is_certain = |run: &Run| !run.stderr.contains("the outcome is unknown");
        for (who, run) in runs.into_iter().enumerate().filter(|(_, run)| is_certain(run)) {
            assert!(!run.stderr.contains("not the table's own"), "{run:?}");
            assert!(run.success().starts_with("1,"), "round {round}");
            let left = scratch.session().rows(&format!("SELECT id FROM t WHERE who = {who} ORDER BY id"));
            assert_eq!(left, [who + 6, who + 12].map(|id| id.to_string()), "round {round}");
        }
        assert_eq!(scratch.csv("SELECT count(*) FROM sys.erasures WHERE status = 'failed'"), "0\n");
        inspect(&scratch, &format!("round {round}"));
    }
}
