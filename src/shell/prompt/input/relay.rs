//! The pseudo-terminal that rustyline reads, and the thread that passes it the keyboard's input.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::ptr::null_mut;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::Mode;
use super::keyboard::{CTRL_C, Keyboard};
use super::paste::PasteDetector;
use super::terminal::{check, duplicate, poll};
use crate::job::run_beside;

/// Dropping it drops the input that the editor has not read yet.
pub struct Relay {
    /// The end that rustyline reads.
    slave: File,
    feeder: Feeder,
}

struct Feeder {
    keyboard: Arc<Keyboard>,
    detector: PasteDetector,
    /// The end that is written. It is closed when the keyboard's input ends, which ends the editor's.
    master: Option<File>,
    /// What the pseudo-terminal has had no room for.
    backlog: VecDeque<u8>,
}

impl Relay {
    pub fn open(keyboard: Arc<Keyboard>) -> io::Result<Self> {
        let mut master = -1;
        let mut slave = -1;
        // SAFETY: on success the call has opened both descriptors, and nothing else owns them.
        let (master, slave) = unsafe {
            check(libc::openpty(&mut master, &mut slave, null_mut(), null_mut(), null_mut()))?;
            (OwnedFd::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
        };
        let master = duplicate(master)?;
        let slave = duplicate(slave)?;
        // SAFETY: the descriptor is open, and the call takes no pointer.
        check(unsafe { libc::fcntl(master.as_raw_fd(), libc::F_SETFL, libc::O_NONBLOCK) })?;
        keyboard.terminal.apply_mode(Mode::Editing, &slave)?;
        let feeder = Feeder {
            keyboard,
            detector: PasteDetector::default(),
            master: Some(master),
            backlog: VecDeque::new(),
        };
        Ok(Self { slave, feeder })
    }

    /// Runs `work` with the pseudo-terminal as standard input, and the screen as standard output.
    /// Those are the only files that rustyline can be told to use.
    pub fn attach<T>(&mut self, work: impl FnOnce() -> T) -> io::Result<T> {
        let _input = Redirection::new(io::stdin(), &self.slave)?;
        let _output = Redirection::new(io::stdout(), &self.feeder.keyboard.terminal.output)?;
        let (has_ended, is_working) = io::pipe()?;
        let work = move || {
            let _closes_at_the_end = is_working;
            work()
        };
        run_beside(work, || {
            if self.feeder.feed_until(&has_ended).is_err() {
                self.feeder.master = None;
            }
        })
    }

    pub fn has_hung_up(&self) -> bool {
        self.feeder.master.is_none()
    }
}

impl Feeder {
    fn feed_until(&mut self, has_ended: &PipeReader) -> io::Result<()> {
        while let Some(burst) = self.keyboard.take_held() {
            self.backlog.extend(self.detector.translate(&burst));
        }
        let mut master = self.master.as_ref().ok_or(io::ErrorKind::UnexpectedEof)?;
        loop {
            let room = if self.backlog.is_empty() { 0 } else { libc::POLLOUT };
            let input = &self.keyboard.terminal.input;
            let [must_stop, has_input, has_room] =
                poll([(has_ended, libc::POLLIN), (input, libc::POLLIN), (master, room)], None)?;
            if must_stop {
                return Ok(());
            }
            if has_room {
                match master.write(self.backlog.as_slices().0) {
                    Ok(count) => drop(self.backlog.drain(..count)),
                    Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                    Err(cause) => return Err(cause),
                }
            }
            if has_input {
                let burst = self.keyboard.read_burst()?;
                match burst.as_slice() {
                    [] => return Err(io::ErrorKind::UnexpectedEof.into()),
                    [CTRL_C] => self.keyboard.has_interrupt.store(true, Ordering::Relaxed),
                    _ => {}
                }
                self.backlog.extend(self.detector.translate(&burst));
            }
        }
    }
}

/// Points a standard stream at another file, until it is dropped.
struct Redirection<S: AsFd> {
    stream: S,
    original: File,
}

impl<S: AsFd> Redirection<S> {
    fn new(stream: S, target: &File) -> io::Result<Self> {
        let redirection = Self { original: duplicate(&stream)?, stream };
        redirection.point_at(target)?;
        Ok(redirection)
    }

    fn point_at(&self, target: &File) -> io::Result<()> {
        // SAFETY: both descriptors are open, and the stream's stays so throughout.
        check(unsafe { libc::dup2(target.as_raw_fd(), self.stream.as_fd().as_raw_fd()) })
    }
}

impl<S: AsFd> Drop for Redirection<S> {
    fn drop(&mut self) {
        self.point_at(&self.original).ok();
    }
}
