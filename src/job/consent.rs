//! Lets a statement ask its user before it does what cannot be undone.

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::error::{Error, ErrorKind, Result};

/// Dropping it is a no.
#[derive(Debug)]
pub struct Question {
    /// What would go.
    pub text: String,
    answer: oneshot::Sender<()>,
}

impl Question {
    pub fn agree(self) {
        self.answer.send(()).ok();
    }
}

#[derive(Debug, Default)]
pub struct Consent {
    /// Whether somebody is there to answer.
    pub is_needed: bool,
    pending: Mutex<Option<Question>>,
    given: Mutex<Vec<String>>,
}

impl Consent {
    pub fn new(is_needed: bool) -> Self {
        Self { is_needed, ..Self::default() }
    }

    /// Waits for a yes. A statement that runs again after a lost race asks again only if the loss differs.
    pub async fn ask(&self, text: String) -> Result<()> {
        if !self.is_needed || self.given.lock().contains(&text) {
            return Ok(());
        }
        let (answer, answered) = oneshot::channel();
        *self.pending.lock() = Some(Question { text: text.clone(), answer });
        answered.await.map_err(|_| Error::new(ErrorKind::Interrupted, "the statement was not confirmed"))?;
        self.given.lock().push(text);
        Ok(())
    }

    pub fn take_question(&self) -> Option<Question> {
        self.pending.lock().take()
    }
}
