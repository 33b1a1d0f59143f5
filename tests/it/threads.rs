//! How a session's threads end: they are joined, yet one that is stuck holds nobody up.

use std::cell::OnceCell;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use lakesh::{Options, Session, Surroundings};
use parking_lot::Mutex;

use crate::support::{Run, Scratch, Sql, wait_until};

/// Is dropped as its thread exits, and makes that exit slow.
struct SlowExit {
    _token: Arc<()>,
}

impl Drop for SlowExit {
    fn drop(&mut self) {
        std::thread::sleep(Duration::from_millis(50));
    }
}

thread_local!(static ON_EXIT: OnceCell<SlowExit> = const { OnceCell::new() });

/// Whether the threads that ran a write have all exited by the time that its session is dropped.
fn threads_end_with_their_session() -> bool {
    let scratch = Scratch::new();
    let token = Arc::new(());
    let weak = Arc::downgrade(&token);
    let test_thread = std::thread::current().id();
    let clock = move || {
        if std::thread::current().id() != test_thread {
            ON_EXIT.with(|cell| _ = cell.get_or_init(|| SlowExit { _token: weak.upgrade().unwrap() }));
        }
        0
    };
    let session =
        scratch.session_in(Surroundings { clock: Some(Box::new(clock)), ..Surroundings::default() });
    session.rows("CREATE TABLE t AS SELECT 1 AS id");
    assert!(Arc::strong_count(&token) > 1);
    drop(session);
    Arc::strong_count(&token) == 1
}

#[test]
fn dropping_a_session_joins_its_threads() {
    // The wait is bounded, so on a busy machine one try may run out of time.
    assert!((0..10).any(|_| threads_end_with_their_session()));
}

#[test]
fn a_session_can_be_dropped_in_async_code() {
    let scratch = Scratch::new();
    let session = scratch.session();
    session.rows("CREATE TABLE t AS SELECT 1 AS id");
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(async move { drop(session) });
}

#[test]
fn a_stuck_statement_does_not_hold_up_the_drop_of_its_session() {
    let scratch = Scratch::new();
    let (release, released) = channel::<()>();
    let released = Mutex::new(released);
    let test_thread = std::thread::current().id();
    let stuck_clock = move || {
        if std::thread::current().id() != test_thread {
            released.lock().recv().ok();
        }
        0
    };
    let mut options = Options::default();
    options.timeout = Some(Duration::from_millis(500));
    let surroundings = Surroundings { clock: Some(Box::new(stuck_clock)), ..Surroundings::default() };
    let session = Session::open_in(&scratch.lake(), &options, surroundings).unwrap();
    session.fails("CREATE TABLE t AS SELECT 1 AS id", "timed out");
    drop(session);
    drop(release);
}

#[test]
fn a_thread_blocked_on_standard_input_does_not_hold_up_the_exit() {
    let scratch = Scratch::new();
    let mut command = scratch.command();
    command.args(["--timeout", "1", "-e", "LOAD STDIN INTO t"]);
    let mut process = command.stdin(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let _open_input = process.stdin.take();
    wait_until("the shell exits", || process.try_wait().unwrap().is_some());
    Run::from(process.wait_with_output().unwrap()).failure("timed out");
}
