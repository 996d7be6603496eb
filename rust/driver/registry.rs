// SPDX-License-Identifier: GPL-2.0

//! The list of sessions, and what they all share.

use crate::{
    kinds::Iser,
    login::Hashes,
    policy::Policies,
    session::{now, Session},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use sys::{
    heap::push,
    iscsi::Registration,
    net::Namespace,
    netlink::Notifier,
    work::{WorkItem, WorkQueue},
};

const RETRY_MS: u32 = 500;

#[pin_data]
pub(crate) struct Registry {
    pub(crate) worker: Arc<WorkQueue>,
    pub(crate) softirq: Arc<WorkQueue>,
    pub(crate) batches: Arc<WorkQueue>,
    pub(crate) hashes: Hashes,
    pub(crate) notifier: Arc<Notifier>,
    /// Destroys sessions, which their own work items cannot do.
    pub(crate) reaper: Arc<WorkItem>,
    /// Looks after disks whose volume has been replaced. No session ever waits for it.
    pub(crate) watcher: Arc<WorkItem>,
    /// Held from the search for a session of the kernel's to its creation, which needs the
    /// transport "iser" to stay as it is. Task context.
    #[pin]
    pub(crate) creation: Mutex<Option<Registration<Iser>>>,
    /// Task context. It comes before a session's locks.
    #[pin]
    sessions: Mutex<KVVec<Arc<Session>>>,
    /// Task context, also in a reconnect, so nothing under it may wait for I/O. It comes after a
    /// session's `settings`.
    #[pin]
    pub(crate) policies: Mutex<Policies>,
}

impl Registry {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let registry = try_pin_init!(Self {
            worker: WorkQueue::for_reclaim(c"iscsi_rs")?,
            softirq: WorkQueue::in_softirq(c"iscsi_rs_bh")?,
            batches: WorkQueue::for_batches(c"iscsi_rs_batch")?,
            hashes: Hashes::new(),
            notifier: Notifier::new()?,
            reaper: WorkItem::new(&WorkQueue::for_waiting(c"iscsi_rs_remove")?)?,
            watcher: WorkItem::new(&WorkQueue::for_waiting(c"iscsi_rs_watch")?)?,
            creation <- new_mutex!(None),
            sessions <- new_mutex!(KVVec::new()),
            policies <- new_mutex!(Policies::default()),
        });
        Arc::pin_init(registry, GFP_KERNEL)
    }

    pub(crate) fn add(&self, session: Arc<Session>) -> Result {
        push(&mut self.sessions.lock(), session)
    }

    pub(crate) fn remove(&self, session: &Session) {
        let mut sessions = self.sessions.lock();
        let index = sessions
            .iter()
            .position(|other| core::ptr::eq(&**other, session));
        let removed = index.and_then(|index| sessions.remove(index).ok());
        drop(sessions);
        drop(removed);
    }

    pub(crate) fn count(&self) -> usize {
        self.sessions.lock().len()
    }

    /// The session with the lowest number above `after` that `is_wanted`.
    pub(crate) fn find(
        &self,
        after: u32,
        is_wanted: impl Fn(&Session) -> bool,
    ) -> Option<Arc<Session>> {
        let sessions = self.sessions.lock();
        let candidates = sessions
            .iter()
            .filter(|session| session.class.id() > after && is_wanted(session));
        candidates.min_by_key(|session| session.class.id()).cloned()
    }

    pub(crate) fn get(&self, namespace: &Namespace, id: u32) -> Option<Arc<Session>> {
        self.find(0, |session| {
            session.class.id() == id && session.namespace == *namespace
        })
    }

    /// Their disks are gone by now, so no session can hold up the next.
    pub(crate) fn reap(&self) {
        let destroy_at = |session: &Session| session.hub.lock().destroy_at;
        let mut after = 0;
        while let Some(session) = self.find(after, |session| destroy_at(session).is_some()) {
            after = session.class.id();
            if destroy_at(&session).is_some_and(|time| time <= now()) {
                // It can only fail for want of memory, and is then tried again.
                let _ = session.class.destroy();
            }
        }
        if self
            .find(0, |session| destroy_at(session).is_some())
            .is_some()
        {
            self.reaper.schedule_in(RETRY_MS);
        }
    }
}
