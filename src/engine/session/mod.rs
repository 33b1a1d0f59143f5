//! A session's settings and variables, and the context of one statement.

mod context;
mod engine;
mod settings;
mod variables;

pub use context::{Context, Target};
pub use engine::Engine;
pub use variables::SessionVariables;
