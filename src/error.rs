use std::error::Error as StdError;
use std::fmt;

use tower::BoxError;

use crate::policy::transient::chain;
use crate::{Outcome, StopReason};

/// A call that ended with no response to give back.
///
/// A rejection is not an error: when the layer gives up, it returns the last response if it still
/// has it. Neither `Display` nor `Debug` shows anything of the request.
pub struct Error(Box<Details>);

struct Details {
    reason: StopReason,
    outcome: Outcome,
    cause: Cause,
}

/// What became of the last attempt.
#[derive(Default)]
pub(crate) enum Cause {
    /// There was none, or it was rejected.
    #[default]
    Refused,
    TimedOut,
    Inner(BoxError),
}

impl From<BoxError> for Cause {
    /// Looks through the error of a layer beneath, so that nesting does not bury the client's own.
    fn from(error: BoxError) -> Self {
        match error.downcast::<Error>() {
            Ok(nested) => nested.0.cause,
            Err(mut error) => {
                crate::adapters::scrub(&mut error);
                Self::Inner(error)
            }
        }
    }
}

impl Error {
    pub(crate) fn new(reason: StopReason, outcome: Outcome, cause: Cause) -> Self {
        Self(Box::new(Details {
            reason,
            outcome,
            cause,
        }))
    }

    /// Why the call stopped.
    pub fn reason(&self) -> StopReason {
        self.0.reason
    }

    /// The attempts made, the time waited, the server's hint and when to try again.
    pub fn outcome(&self) -> &Outcome {
        &self.0.outcome
    }

    /// Whether the last attempt was cut off by the deadline or the attempt timeout. It may have had
    /// its effect.
    pub fn is_timeout(&self) -> bool {
        matches!(self.0.cause, Cause::TimedOut)
    }

    /// The inner service's error, if the last attempt ended in one. Downcast it to get its type.
    pub fn inner(&self) -> Option<&(dyn StdError + Send + Sync + 'static)> {
        match &self.0.cause {
            Cause::Inner(error) => Some(&**error),
            _ => None,
        }
    }

    /// Takes the inner service's error, if there is one and it is an `E`.
    ///
    /// # Errors
    ///
    /// Gives `self` back otherwise.
    pub fn downcast<E: StdError + 'static>(mut self) -> Result<E, Self> {
        self.0.cause = match self.0.cause {
            Cause::Inner(error) => match error.downcast() {
                Ok(error) => return Ok(*error),
                Err(other) => Cause::Inner(other),
            },
            other => other,
        };
        Err(self)
    }

    /// Takes the inner service's error, if there is one.
    pub fn into_inner(self) -> Option<BoxError> {
        self.take_inner().ok()
    }

    pub(crate) fn take_inner(self) -> Result<BoxError, Self> {
        match self.0.cause {
            Cause::Inner(error) => Ok(error),
            _ => Err(self),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details {
            reason,
            outcome,
            cause,
        } = &*self.0;
        match (outcome.attempts, cause, outcome.status) {
            (0, Cause::Inner(_), _) => {
                write!(f, "the inner service failed before the request was sent")?
            }
            (0, ..) => write!(f, "the request was not sent")?,
            (attempt, Cause::TimedOut, _) => write!(f, "attempt {attempt} timed out")?,
            (attempt, Cause::Refused, Some(status)) => {
                write!(f, "attempt {attempt} got status {}", status.as_u16())?
            }
            (attempt, ..) => write!(f, "attempt {attempt} failed")?,
        }
        write!(f, ": {reason}")?;
        if !outcome.waited.is_zero() {
            write!(f, "; waited {:.1?}", outcome.waited)?;
        }
        if let Some(hint) = outcome.hint {
            write!(f, "; the server asked for {hint:.1?}")?;
        } else if let Some(wait) = outcome.retry_after {
            write!(f, "; the next could go in {wait:.1?}")?;
        }
        reason
            .remedy()
            .map_or(Ok(()), |remedy| write!(f, " ({remedy})"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A client's own error often quotes the URL, while the I/O error beneath it does not.
        let io = chain(self).find_map(|error| error.downcast_ref().map(std::io::Error::kind));
        f.debug_struct("Error")
            .field("message", &format_args!("{self}"))
            .field("io", &io)
            .field("outcome", &self.0.outcome)
            .finish_non_exhaustive()
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.inner().map(|error| error as _)
    }
}
