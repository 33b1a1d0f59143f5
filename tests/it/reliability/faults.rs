//! The fault sweep: each storage call of each statement fails in turn, in three ways.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::lab::{Claim, Lab};
use super::tap::{Fate, tapped, trace};
use super::{cases, is_long, sum_over};
use crate::support::{Dice, Scratch, Sql};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Alone,
    AndAllLater,
    AfterEffect,
}

const FAULTS: [Fault; 3] = [Fault::Alone, Fault::AndAllLater, Fault::AfterEffect];

/// Returns false if the statement finished before call `at`.
fn strike(lab: &Lab<'_>, fault: Fault, at: usize) -> bool {
    let was_hit = Arc::new(AtomicBool::new(false));
    let hit = was_hit.clone();
    let result = lab.run_in(tapped(move |call| {
        hit.fetch_or(call.number == at, Ordering::Relaxed);
        match fault {
            Fault::Alone if call.number == at => Fate::Fail,
            Fault::AndAllLater if call.number >= at => Fate::Fail,
            Fault::AfterEffect if call.number == at => Fate::FailAfter,
            _ => Fate::Pass,
        }
    }));
    lab.judge(Claim::of(&result), &format!("{fault:?} at call {at}: {result:?}"));
    was_hit.load(Ordering::Relaxed)
}

pub fn sweep(scratch: fn() -> Scratch) {
    let cases = cases::all();
    let points = sum_over(&cases, |number, case| {
        let lab = Lab::new(scratch(), case);
        if is_long() {
            return FAULTS.iter().map(|fault| (0..).take_while(|at| strike(&lab, *fault, *at)).count()).sum();
        }
        let (calls, mut dice) =
            (trace(|surroundings| lab.run_in(surroundings).unwrap()), Dice(number as u64));
        let commit = calls.iter().position(|is_commit| *is_commit).unwrap_or(calls.len() - 1);
        let chosen = [
            (dice.pick(&FAULTS).unwrap(), dice.below(calls.len() as i64) as usize),
            (FAULTS[number % 3], commit),
        ];
        chosen.into_iter().filter(|(fault, at)| strike(&lab, *fault, *at)).count()
    });
    assert!(points >= cases.len());
    println!("{points} fault points in {} statements", cases.len());
}

#[test]
fn a_failed_storage_call_leaves_the_old_version_or_the_new() {
    sweep(Scratch::new);
}

#[test]
fn a_commit_that_cannot_be_read_back_has_an_unknown_outcome() {
    let case = cases::Case::new(&[cases::TABLE], cases::INSERT);
    let (lab, is_cut_off) = (Lab::new(Scratch::new(), &case), AtomicBool::new(false));
    let result =
        lab.run_in(tapped(move |call| match is_cut_off.fetch_or(call.is_commit, Ordering::Relaxed) {
            true => Fate::Fail,
            false if call.is_commit => Fate::FailAfter,
            false => Fate::Pass,
        }));
    assert_eq!(Claim::of(&result), Claim::Unknown);
    lab.judge(Claim::Committed, "cut off as it commits");
}

/// In a bucket, a rename is a copy. Whenever it stops, one of the names has the rows.
pub fn cut_renames_short(scratch: &Scratch) {
    let rename = "ALTER TABLE IF EXISTS t RENAME TO u";
    [cases::TABLE, cases::INSERT].iter().for_each(|sql| _ = scratch.session().rows(sql));
    let before = scratch.image();
    let calls = trace(|surroundings| _ = scratch.session_in(surroundings).rows(rename));
    for at in (0..calls.len()).step_by(if is_long() { 1 } else { 5 }) {
        scratch.restore(&before);
        let troubled =
            scratch.session_in(tapped(move |call| if call.number < at { Fate::Pass } else { Fate::Fail }));
        let how = format!("cut at call {at}: {:?}", troubled.cells(rename));
        let session = scratch.session();
        let counts = ["t", "u"].map(|name| session.cells(&format!("SELECT sum(id) FROM {name}")).ok());
        assert_eq!(counts.into_iter().flatten().next(), Some(vec![vec!["30".to_owned()]]), "{how}");
        session.rows(rename);
        session.rows("DELETE FROM u WHERE id = 8");
        assert_eq!(session.rows("SELECT datasource, numRows FROM sys.tables"), ["u 7"], "{how}");
        assert_eq!(session.rows("SELECT count(*) FROM u VERSION AS OF 0"), ["6"], "{how}");
        assert_eq!(scratch.image().0.keys().find(|path| path.starts_with("t/")), None, "{how}");
    }
}

#[test]
fn a_rename_that_is_cut_short_is_finished_by_another() {
    cut_renames_short(&Scratch::new());
}
