//! Tells whether a query asks for the time. Its plan does not show that: `now()` is a constant there.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use datafusion::execution::SessionState;

#[derive(Default)]
pub struct ClockWatch(AtomicBool);

impl ClockWatch {
    /// Watches all that is planned with `state` from now on.
    pub fn start(state: &mut SessionState) -> Arc<Self> {
        let watch = Arc::new(Self::default());
        state.config_mut().set_extension(watch.clone());
        watch
    }

    pub(super) fn note_read(state: &SessionState) {
        if let Some(watch) = state.config().get_extension::<Self>() {
            watch.0.store(true, Ordering::Relaxed);
        }
    }

    pub fn has_seen_a_read(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}
