//! A lake on which one statement is cut short again and again, and the judge of what it leaves.

use lakesh::{Error, ErrorKind, Session, Surroundings};

use super::cases::{Case, FILES};
use crate::delta_rs;
use crate::erasure::witness;
use crate::kafka::Broker;
use crate::support::{Image, Scratch, Sql};

/// What can be seen of a lake.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// The names, and the columns, rows and offsets of `t`.
    pub content: Vec<String>,
    /// How many segments are used and unused.
    pub segments: Vec<String>,
    version: Vec<String>,
}

/// What the statement told its user.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Claim {
    Done,
    Nothing,
    Committed,
    Unknown,
}

impl Claim {
    pub fn of<T>(result: &Result<T, Error>) -> Self {
        let Err(error) = result else { return Self::Done };
        let says = |words: &str| error.to_string().contains(words);
        match error.kind() {
            ErrorKind::Internal => panic!("{error}"),
            ErrorKind::OutcomeUnknown if says("the outcome is unknown") => Self::Unknown,
            _ if says("Nothing was committed") => Self::Nothing,
            _ if says("itself was committed") || says("committed before that stays") => Self::Committed,
            _ => panic!("the error does not say what was committed: {error}"),
        }
    }
}

pub struct Lab<'a> {
    pub scratch: Scratch,
    case: &'a Case,
    pub statement: String,
    before: Image,
    old: State,
    new: State,
    /// The files that the statement deletes when nothing stops it.
    deleted: Vec<String>,
    /// If the statement redacts, the versions before it: as they were, and as it leaves them.
    past: [Vec<witness::Version>; 2],
    _broker: Option<Broker>,
}

/// Writes the input files, and runs statements that must succeed.
pub fn prepare(scratch: &Scratch, session: &Session, setup: &str) {
    FILES.iter().for_each(|(name, text)| _ = scratch.write(name, text));
    setup.split_terminator(';').for_each(|sql| _ = session.rows(&scratch.expand(sql)));
}

impl<'a> Lab<'a> {
    pub fn new(scratch: Scratch, case: &'a Case) -> Self {
        prepare(&scratch, &scratch.session(), &case.setup);
        let broker = (case.statement == "$KAFKA").then(|| Broker::mock_with_topic(2));
        broker.iter().for_each(|broker| (0..2).for_each(|partition| broker.send_numbers(partition, 0..3)));
        let statement = broker.as_ref().map_or(scratch.expand(case.statement), |broker| broker.load("t", ""));
        let (before, old) = (scratch.image(), inspect(&scratch, "before"));
        let last = case.redacts.map(|_| witness::latest_version(&scratch));
        let versions = || last.map(|last| witness::versions(&scratch, last)).unwrap_or_default();
        let old_past = versions();
        scratch.session().rows(&statement);
        let past = [old_past, versions()];
        let (after, new) = (scratch.image(), inspect(&scratch, "after"));
        assert_ne!(old, new, "{statement} changes nothing");
        let deleted = before.0.keys().filter(|path| !after.0.contains_key(*path)).cloned().collect();
        Self { scratch, case, statement, before, old, new, deleted, past, _broker: broker }
    }

    pub fn reset(&self) {
        self.scratch.restore(&self.before);
    }

    pub fn run_in(&self, surroundings: Surroundings) -> Result<(), Error> {
        self.reset();
        self.scratch.session_in(surroundings).cells(&self.statement).map(drop)
    }

    /// Checks that the lake is whole and agrees with `claim`, and that the statement can be finished.
    pub fn judge_versions(&self, claim: Claim, how: &str) {
        let how = format!("{}\n{how}", self.statement);
        let state = inspect(&self.scratch, &how);
        let is_between =
            self.case.has_steps && [&self.old.content, &self.new.content].contains(&&state.content);
        let holds = match claim {
            // It goes on to the other table when `t` fails.
            Claim::Committed if state == self.old => self.statement.contains("ALL TABLES"),
            _ if state == self.old => matches!(claim, Claim::Nothing | Claim::Unknown),
            Claim::Nothing => false,
            Claim::Done => state == self.new,
            Claim::Committed | Claim::Unknown => state == self.new || is_between,
        };
        assert!(
            holds,
            "{how}\n{claim:?}, and it left {state:#?}\nbefore: {:#?}\nafter: {:#?}",
            self.old, self.new
        );
        self.judge_past(false, &how);
        if claim != Claim::Done && (state == self.old || self.case.repeats) {
            if let Err(error) = self.scratch.session().cells(&self.statement) {
                panic!("{how}\nfails when it is run again: {error}");
            }
            let State { content, segments, .. } = inspect(&self.scratch, &how);
            assert_eq!((&content, &segments), (&self.new.content, &self.new.segments), "{how}");
        }
        self.judge_past(true, &how);
    }

    /// Each earlier version must be clean once a redaction is finished, and until then may also be
    /// unreadable or as it was.
    fn judge_past(&self, is_finished: bool, how: &str) {
        let Some(value) = self.case.redacts else { return };
        let [old, clean] = &self.past;
        let found = witness::versions(&self.scratch, old.len() as u64 - 1);
        if is_finished {
            assert_eq!(&found, clean, "{how}");
            assert_eq!(witness::traces(&self.scratch, value), [""; 0], "{how}");
        }
        for (number, found) in found.iter().enumerate() {
            let allowed = [&None, &old[number].ours, &clean[number].ours];
            assert!(
                allowed.contains(&&found.ours) && allowed.contains(&&found.theirs),
                "{how}\nversion {number}: {found:#?}"
            );
        }
    }

    /// Also checks that the finished statement has deleted all that it should.
    pub fn judge(&self, claim: Claim, how: &str) {
        self.judge_versions(claim, how);
        if claim == Claim::Done || self.case.repeats {
            let image = self.scratch.image();
            let left: Vec<_> = self.deleted.iter().filter(|path| image.0.contains_key(*path)).collect();
            assert!(left.is_empty(), "{}\n{how}\ndoes not delete {left:?}", self.statement);
        }
    }
}

/// Reopens the lake. If it has a table `t`, that must pass its check, and delta-rs must read the same rows.
pub fn inspect(scratch: &Scratch, how: &str) -> State {
    let session = scratch.session();
    let rows = |sql: &str| match session.cells(sql) {
        Ok(rows) => rows.iter().map(|cells| cells.join(" ")).collect::<Vec<_>>(),
        Err(error) => panic!("{how}\nafterwards {sql} fails: {error}"),
    };
    let names = rows("SELECT table_name FROM information_schema.tables WHERE table_schema = 'default'");
    let has_table = names.contains(&"t".to_owned());
    let content =
        [names, rows("SHOW SCHEMAS"), rows("SELECT view_definition FROM information_schema.views")].concat();
    if !has_table {
        return State { content, segments: Vec::new(), version: Vec::new() };
    }
    rows("CHECK TABLE t");
    let (ours, copy, image) =
        (delta_rs::ours(&session, "SELECT * FROM t"), scratch.path("copy"), scratch.image());
    image.write_to(&copy);
    let folder = if copy.join("t/_delta_log").exists() { "t" } else { ".elsewhere/t" };
    let definition = rows("SHOW CREATE TABLE t");
    let theirs = match definition[0].contains("enableTypeWidening") {
        true => crate::kernel::scan(&copy.join(folder)),
        false => delta_rs::scan(&copy.join(folder), None),
    };
    assert_eq!(theirs, ours, "{how}");
    State {
        content: [content, definition, ours, rows("SELECT partition, next_offset FROM sys.streams")].concat(),
        segments: rows("SELECT is_used, count(*) FROM sys.segments GROUP BY 1 ORDER BY 1"),
        version: session.cells("DESCRIBE HISTORY t LIMIT 1").unwrap()[0][..1].to_vec(),
    }
}
