//! The terminal's modes, and waiting for its input.

use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd};
use std::process::Stdio;
use std::time::Duration;

use super::Mode;

/// The terminals that rustyline does not draw on.
const PLAIN_TERMINALS: [&str; 3] = ["dumb", "cons25", "emacs"];

pub struct Terminal {
    pub input: File,
    /// The screen, even if results are redirected.
    pub output: File,
    /// Whether it cannot move its cursor. Such a terminal edits and echoes each line by itself.
    pub is_plain: bool,
    original: libc::termios,
}

impl Terminal {
    pub fn open() -> io::Result<Self> {
        let input = duplicate(io::stdin())?;
        let output = match io::stdout().is_terminal() {
            true => duplicate(io::stdout())?,
            false => File::options().write(true).open("/dev/tty").or_else(|_| duplicate(io::stderr()))?,
        };
        let name = std::env::var("TERM").unwrap_or_default().to_lowercase();
        let mut original = MaybeUninit::uninit();
        // SAFETY: the call fills in the whole struct when it succeeds.
        let original = unsafe {
            check(libc::tcgetattr(input.as_raw_fd(), original.as_mut_ptr()))?;
            original.assume_init()
        };
        Ok(Self { input, output, is_plain: PLAIN_TERMINALS.contains(&name.as_str()), original })
    }

    /// A terminal that refuses has hung up, which the next read reports.
    pub fn set_mode(&self, mode: Mode) {
        if !self.is_plain {
            self.apply_mode(mode, &self.input).ok();
        }
    }

    /// Gives `device` the settings that this terminal has in `mode`. Input that waits there is kept.
    pub fn apply_mode(&self, mode: Mode, device: &File) -> io::Result<()> {
        let mut settings = self.original;
        if mode != Mode::Original {
            settings.c_iflag &= !(libc::ICRNL | libc::INLCR | libc::IGNCR | libc::ISTRIP);
            settings.c_lflag &= !(libc::ICANON | libc::ECHO | libc::IEXTEN);
            settings.c_cc[libc::VMIN] = 1;
            settings.c_cc[libc::VTIME] = 0;
        }
        if mode == Mode::Editing {
            settings.c_iflag &= !(libc::IXON | libc::BRKINT);
            settings.c_lflag &= !libc::ISIG;
        }
        // SAFETY: the descriptor is open, and the struct outlives the call.
        check(unsafe { libc::tcsetattr(device.as_raw_fd(), libc::TCSANOW, &settings) })
    }

    /// Where an editor is to draw.
    pub fn screen(&self) -> io::Result<Stdio> {
        self.output.try_clone().map(Stdio::from)
    }

    pub fn show(&self, text: &str) {
        (&self.output).write_all(text.as_bytes()).ok();
    }

    /// Asks the terminal to mark the start and end of each paste, or to stop that.
    pub fn bracket_pastes(&self, is_on: bool) {
        if !self.is_plain {
            self.show(if is_on { "\x1b[?2004h" } else { "\x1b[?2004l" });
        }
    }

    /// Stops the process as Ctrl-Z does, and returns once it is in the foreground again.
    pub fn suspend(&self) {
        self.bracket_pastes(false);
        self.set_mode(Mode::Original);
        // SAFETY: the call takes no pointer. Process 0 is this process's group.
        unsafe { libc::kill(0, libc::SIGTSTP) };
        self.set_mode(Mode::Editing);
        self.bracket_pastes(true);
    }

    pub fn has_input_within(&self, time: Duration) -> io::Result<bool> {
        let [is_ready] = poll([(&self.input, libc::POLLIN)], Some(time))?;
        Ok(is_ready)
    }
}

/// Waits until one of the files is ready for its event, and says which are. A hang-up counts as ready.
pub fn poll<const N: usize>(
    files: [(&dyn AsRawFd, libc::c_short); N],
    timeout: Option<Duration>,
) -> io::Result<[bool; N]> {
    let mut watched = files.map(|(file, events)| libc::pollfd { fd: file.as_raw_fd(), events, revents: 0 });
    let milliseconds = timeout.map_or(-1, |time| time.as_millis() as libc::c_int);
    loop {
        // SAFETY: the array has `N` entries, and outlives the call.
        match check(unsafe { libc::poll(watched.as_mut_ptr(), N as libc::nfds_t, milliseconds) }) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => {}
            other => return other.map(|()| watched.map(|entry| entry.revents != 0)),
        }
    }
}

/// Another handle on the same file, which child processes do not inherit.
pub fn duplicate(file: impl AsFd) -> io::Result<File> {
    file.as_fd().try_clone_to_owned().map(File::from)
}

/// The outcome of a system call that returns -1 on failure.
pub fn check(returned: libc::c_int) -> io::Result<()> {
    if returned == -1 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
