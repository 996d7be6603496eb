// SPDX-License-Identifier: GPL-2.0

//! Finds the sessions that the words on a command line mean.
//!
//! Sessions that are all named by number are fetched one by one. Otherwise one dump is indexed, so
//! that a word is never compared with every session.

use crate::{
    error::{Error, Exit, Result},
    netlink::Driver,
    portal::Url,
    session::SessionReport,
    store::{session_number, Saved, Store},
};
use std::collections::{BTreeSet, HashMap};

/// What a session is looked up by.
#[derive(PartialEq, Eq, Hash)]
enum SessionKey {
    Id(u32),
    Target(String),
    TargetAndIsid(String, String),
}

/// The sessions to choose from, and which of them have been chosen.
pub struct Selection {
    sessions: Vec<SessionReport>,
    /// This and the next hold places in `sessions`.
    index: HashMap<SessionKey, Vec<usize>>,
    chosen: BTreeSet<usize>,
}

impl Selection {
    /// Fetches each session that `words` could mean, or all if there are no words.
    pub fn fetch(driver: &Driver, words: &[String]) -> Result<Self> {
        let ids: Option<BTreeSet<_>> = words.iter().map(|word| session_number(word)).collect();
        driver
            .numbered_or_all(&ids.unwrap_or_default())
            .map(Self::new)
    }

    fn new(sessions: Vec<SessionReport>) -> Self {
        let mut index = HashMap::<_, Vec<_>>::new();
        for (place, session) in sessions.iter().enumerate() {
            let both = session.target.clone().zip(session.isid.clone());
            let keys = [
                Some(SessionKey::Id(session.id)),
                session.target.clone().map(SessionKey::Target),
                both.map(|(target, isid)| SessionKey::TargetAndIsid(target, isid)),
            ];
            for key in keys.into_iter().flatten() {
                index.entry(key).or_default().push(place);
            }
        }
        Self {
            sessions,
            index,
            chosen: BTreeSet::new(),
        }
    }

    fn choose(&mut self, key: SessionKey, fits: impl Fn(&SessionReport) -> bool) -> bool {
        let mut places = self.index.get(&key).cloned().unwrap_or_default();
        places.retain(|&place| fits(&self.sessions[place]));
        self.chosen.extend(&places);
        !places.is_empty()
    }

    /// Chooses the session that was made from a saved one, and says whether there is one.
    pub fn choose_saved(&mut self, saved: &Saved) -> bool {
        let (target, isid) = (
            saved.definition.target.to_string(),
            saved.isid().to_string(),
        );
        self.choose(SessionKey::TargetAndIsid(target, isid), |_| true)
    }

    /// Chooses the sessions that `word` means, and says whether there are any.
    pub fn choose_word(&mut self, store: &Store, word: &str) -> Result<bool> {
        if let Some(url) = Url::parse(word)? {
            // The name server may be as dead as the target.
            let addresses = url.portal.resolve(None).unwrap_or_default();
            let key = SessionKey::Target(url.target.to_string());
            return Ok(self.choose(key, |session| session.leads_to(&url, &addresses)));
        }
        let key = match session_number(word) {
            Some(id) => SessionKey::Id(id),
            None => match store.get(word) {
                Ok(Some(saved)) => return Ok(self.choose_saved(&saved)),
                Err(error) if error.exit == Exit::Invalid => return Err(error),
                _ => SessionKey::Target(word.to_owned()),
            },
        };
        Ok(self.choose(key, |_| true))
    }

    /// The chosen sessions, each once, in the order of their numbers.
    pub fn into_chosen(self) -> Vec<SessionReport> {
        let all = self.sessions.into_iter().enumerate();
        all.filter_map(|(place, session)| self.chosen.contains(&place).then_some(session))
            .collect()
    }
}

/// The sessions that `words` mean, or all if there are no words. Each word must mean some.
pub fn existing(driver: &Driver, store: &Store, words: &[String]) -> Result<Vec<SessionReport>> {
    if words.is_empty() {
        return driver.sessions();
    }
    let mut selection = Selection::fetch(driver, words)?;
    for word in words {
        if !selection.choose_word(store, word)? {
            let error = Error::new(Exit::NoSession, format!("there is no session for {word}"));
            return Err(error.advise("`iscsictl list` shows the sessions"));
        }
    }
    Ok(selection.into_chosen())
}

/// The session that `word` means, which must be only one.
pub fn one(driver: &Driver, store: &Store, word: &str) -> Result<SessionReport> {
    let mut sessions = existing(driver, store, &[word.to_owned()])?;
    let ids: Vec<_> = sessions.iter().map(|session| session.id).collect();
    sessions.pop().filter(|_| ids.len() == 1).ok_or_else(|| {
        Error::invalid(format!("{word} means the sessions {ids:?}"))
            .advise("name one by its number")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    use serde_json::json;

    #[test]
    fn a_word_is_a_number_a_url_a_saved_name_or_a_target() {
        let folder = tempfile::tempdir().unwrap();
        let store = Store::new(folder.path().into());
        let text = "version = 1\nportal = 'san'\ntarget = 'iqn.a'\nisid = '800000000002'";
        store.put("second", &toml::from_str(text).unwrap()).unwrap();
        let ids = |words: &str| {
            let sessions = [(1, "iqn.a"), (2, "iqn.a"), (3, "iqn.b")].map(|(id, target)| {
                let portal = json!({ "address": format!("192.0.2.{id}"), "port": 3260 });
                let isid = format!("80000000000{id}");
                SessionReport::example(
                    &json!({ "id": id, "target": target, "isid": isid, "portals": [portal] }),
                )
            });
            let mut selection = Selection::new(sessions.into());
            for word in words.split(' ') {
                selection.choose_word(&store, word).unwrap();
            }
            Vec::from_iter(selection.into_chosen().iter().map(|session| session.id))
        };
        assert_eq!(ids("session3 1 3 9"), [1, 3]);
        assert_eq!(ids("iqn.a"), [1, 2]);
        assert_eq!(ids("second"), [2]);
        assert_eq!(ids("iscsi://192.0.2.1/iqn.a iscsi://192.0.2.2/iqn.b"), [1]);
    }
}
