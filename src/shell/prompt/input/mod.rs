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

mod keyboard;
mod paste;
mod relay;
mod terminal;

pub use self::keyboard::Keyboard;
pub use self::relay::Relay;
pub use self::terminal::Mode;
