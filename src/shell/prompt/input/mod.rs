//! The way from the keyboard to the line editor.
//!
//! Unless a terminal brackets a paste, rustyline takes it for typing: each tab completes a word, and
//! each line redraws the whole statement. It also reads ahead into a buffer that nothing else can see.
//! So the shell reads the terminal itself, and passes the input on through a pseudo-terminal:
//!
//! | Module | Job |
//! |---|---|
//! | [`terminal`] | The terminal's modes, and waiting for its input |
//! | [`keyboard`] | Reading in *bursts*, the bytes that arrive together, and asking for a yes |
//! | [`paste`] | Telling a paste from typing, and adding its brackets |
//! | [`relay`] | The pseudo-terminal that rustyline reads |
//! | `portable` | What stands in for all that outside Unix |

#[cfg(unix)]
mod keyboard;
#[cfg(unix)]
mod paste;
#[cfg(not(unix))]
mod portable;
#[cfg(unix)]
mod relay;
#[cfg(unix)]
mod terminal;

#[cfg(not(unix))]
pub use self::portable::{Keyboard, Relay};
#[cfg(unix)]
pub use self::{keyboard::Keyboard, relay::Relay};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// As the shell found it. A pager or an editor gets it so.
    Original,
    /// Every key arrives as it is pressed, Ctrl-C too.
    Editing,
    /// Ctrl-C is a signal, and other input waits unchanged. The original mode would echo that input
    /// among the results, and cut its lines at 4 KB.
    Running,
}
