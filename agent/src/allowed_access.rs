//! What a member lets the hub's users do inside it.

use std::{collections::BTreeSet, str::FromStr};

use flotilla_proto::capability;
use tonic::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum AccessKind {
    /// This covers pods and Events too.
    Logs,
    Exec,
    PortForward,
}

impl AccessKind {
    const ALL: [Self; 3] = [Self::Logs, Self::Exec, Self::PortForward];

    fn name(self) -> &'static str {
        match self {
            Self::Logs => "logs",
            Self::Exec => "exec",
            Self::PortForward => "port-forward",
        }
    }

    fn capability(self) -> &'static str {
        match self {
            Self::Logs => capability::ACCESS_LOGS,
            Self::Exec => capability::ACCESS_EXEC,
            Self::PortForward => capability::ACCESS_PORT_FORWARD,
        }
    }
}

/// The value of `--allow-access`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AllowedAccess(BTreeSet<AccessKind>);

impl Default for AllowedAccess {
    fn default() -> Self {
        Self([AccessKind::Logs].into())
    }
}

impl FromStr for AllowedAccess {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        if list.trim() == "none" {
            return Ok(Self(BTreeSet::new()));
        }
        let parse = |word| {
            let kind = AccessKind::ALL.into_iter().find(|kind| kind.name() == word);
            kind.ok_or_else(|| {
                format!("expected any of logs, exec and port-forward, or none alone, not {word:?}")
            })
        };
        let words = list.split(',').map(str::trim).filter(|word| !word.is_empty());
        words.map(parse).collect::<Result<_, _>>().map(Self)
    }
}

impl AllowedAccess {
    /// `access` is always among them, so that the hub can tell a member that allows nothing from an old agent.
    pub(crate) fn capabilities(&self) -> impl Iterator<Item = String> {
        [capability::ACCESS].into_iter().chain(self.0.iter().map(|kind| kind.capability())).map(Into::into)
    }

    pub(crate) fn check(&self, kind: AccessKind) -> Result<(), Status> {
        if self.0.contains(&kind) {
            return Ok(());
        }
        let name = kind.name();
        Err(Status::permission_denied(format!(
            "this member does not allow {name}; add {name} to its agent's --allow-access (the chart value allowAccess)"
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flag_decides_the_capabilities() {
        let capabilities =
            |list: &str| list.parse::<AllowedAccess>().unwrap().capabilities().collect::<Vec<_>>().join(" ");
        assert_eq!(capabilities("port-forward, logs,logs"), "access access:logs access:port-forward");
        assert_eq!([capabilities("none"), capabilities("")], ["access", "access"]);
        assert_eq!("logs".parse(), Ok(AllowedAccess::default()));
    }

    #[test]
    fn an_unknown_word_is_refused_and_so_is_none_in_a_list() {
        for (list, word) in [("logs,shell", "\"shell\""), ("none,exec", "\"none\"")] {
            assert!(list.parse::<AllowedAccess>().unwrap_err().ends_with(word));
        }
    }

    #[test]
    fn one_kind_of_access_does_not_bring_another() {
        let allowed: AllowedAccess = "exec".parse().unwrap();
        assert_eq!(AccessKind::ALL.map(|kind| allowed.check(kind).is_ok()), [false, true, false]);
    }
}
