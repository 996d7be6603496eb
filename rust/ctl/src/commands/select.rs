// SPDX-License-Identifier: GPL-2.0

//! Which sessions the words on a command line mean.

use crate::{
    error::{Error, Exit, Result},
    portal::Url,
    session::SessionReport,
    store::{session_number, Saved, Store},
};
use std::net::SocketAddr;

pub enum Selector {
    Id(u32),
    Url(Url, Vec<SocketAddr>),
    Saved(Box<Saved>),
    Target(String),
}

impl Selector {
    pub fn parse(store: &Store, word: &str) -> Result<Self> {
        if let Some(url) = Url::parse(word)? {
            // The name server may be as dead as the target.
            let addresses = url.portal.resolve(None).unwrap_or_default();
            return Ok(Self::Url(url, addresses));
        }
        if let Some(id) = session_number(word) {
            return Ok(Self::Id(id));
        }
        Ok(match store.get(word) {
            Ok(Some(saved)) => Self::Saved(Box::new(saved)),
            Err(error) if error.exit == Exit::Invalid => return Err(error),
            _ => Self::Target(word.to_owned()),
        })
    }

    pub fn matches(&self, session: &SessionReport) -> bool {
        match self {
            Self::Id(id) => session.id == *id,
            Self::Url(url, addresses) => session.leads_to(url, addresses),
            Self::Saved(saved) => {
                session.isid == Some(saved.isid().to_string())
                    && session.target.as_ref() == Some(&saved.definition.target.0)
            }
            Self::Target(name) => session.target.as_ref() == Some(name),
        }
    }
}

/// The numbers of the sessions that `words` mean. Each word must mean some.
pub fn existing(store: &Store, words: &[String], sessions: &[SessionReport]) -> Result<Vec<u32>> {
    let mut ids = Vec::new();
    for word in words {
        let selector = Selector::parse(store, word)?;
        let before = ids.len();
        ids.extend(
            sessions
                .iter()
                .filter(|session| selector.matches(session))
                .map(|session| session.id),
        );
        if ids.len() == before {
            return Err(
                Error::new(Exit::NoSession, format!("there is no session for {word}"))
                    .advise("`iscsictl list` shows the sessions"),
            );
        }
    }
    ids.sort();
    ids.dedup();
    Ok(ids)
}

/// The session that `word` means, which must be only one.
pub fn one(store: &Store, word: &str, mut sessions: Vec<SessionReport>) -> Result<SessionReport> {
    let ids = existing(store, &[word.to_owned()], &sessions)?;
    sessions.retain(|session| ids.contains(&session.id));
    <[SessionReport; 1]>::try_from(sessions)
        .map(|[session]| session)
        .map_err(|_| {
            Error::invalid(format!("{word} means the sessions {ids:?}"))
                .advise("name one by its number")
        })
}
