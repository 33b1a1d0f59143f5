//! The real binary, killed at seeded moments.

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use super::lab::{Claim, Lab};
use super::{cases, is_long, sum_over};
use crate::support::{Dice, Scratch};

/// Kills it `delay` after it was sent the statement, or else lets it finish. Returns how long it ran,
/// if it had answered.
fn run(lab: &Lab<'_>, delay: Option<Duration>) -> Option<Duration> {
    lab.reset();
    let mut command = lab.scratch.command();
    command.args(["--format", "csv"]).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut process = command.spawn().unwrap();
    let (mut input, mut lines) =
        (process.stdin.take().unwrap(), BufReader::new(process.stdout.take().unwrap()).lines());
    writeln!(input, "SELECT 'ready';").unwrap();
    assert_eq!(lines.next().unwrap().unwrap(), "ready");
    let started = Instant::now();
    input.write_all(format!("{}; SELECT 'done';\n", lab.statement).as_bytes()).unwrap();
    if let Some(delay) = delay {
        std::thread::sleep(delay);
        process.kill().unwrap();
    }
    let took = lines.any(|line| line.unwrap() == "done").then(|| started.elapsed());
    drop(input);
    process.wait().unwrap();
    took
}

pub fn kill_each(scratch: fn() -> Scratch) {
    let wanted = if is_long() { 32 } else { 1 };
    let kills = sum_over(&cases::all(), |number, case| {
        let (lab, mut dice, mut kills) = (Lab::new(scratch(), case), Dice(number as u64), 0);
        let mut length = run(&lab, None).unwrap();
        while kills < wanted {
            let delay = length * dice.below(1000) as u32 / 1000;
            let answered = run(&lab, Some(delay)).is_some();
            lab.judge(
                if answered { Claim::Done } else { Claim::Unknown },
                &format!("killed after {delay:?}"),
            );
            // Only a kill that comes before the answer counts.
            if answered { length = length * 9 / 10 } else { kills += 1 }
        }
        kills
    });
    println!("{kills} kills of a running statement");
}

#[test]
fn a_killed_process_leaves_the_old_version_or_the_new() {
    kill_each(Scratch::new);
}
