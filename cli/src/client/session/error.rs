//! Why a session could not be opened, by what the caller should do next.

use anyhow::Error;

pub(super) enum OpenError {
    /// It is worth trying again.
    Unavailable(Error),
    /// The hub has too many sessions. A new command fails at once, but one that was running waits its turn.
    Busy(Error),
    Refused(Error),
}
