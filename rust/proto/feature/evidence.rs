// SPDX-License-Identifier: GPL-2.0

//! Decides which features a session goes without, because its target has failed at them or is known to.
//!
//! A lost connection says little by itself, since a bad link looks the same. So a feature is given up
//! only when failures keep coinciding with its use. It then stays so for as long as the session lasts.

use super::{Feature, FeatureSet};
use crate::{
    failure::Failure,
    login::{Agreement, LoginError},
    pdu::LoginStatus,
    product::{Habits, Product},
    trouble::Trouble,
};
use core::fmt;

/// Why a feature is withheld.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// This target is known to crash on it.
    Crashes(Product),
    /// This target is known to lose writes with it.
    LosesWrites(Product),
    /// Logins with it have failed in this way, and one without it has succeeded.
    Login(Trouble),
    /// The target has agreed to it, and its use has ended in this way.
    Failed(Trouble),
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNLESS: &str = "unless it is declared mended";
        match self {
            Self::Crashes(product) => write!(f, "{product} crashes otherwise, {UNLESS}"),
            Self::LosesWrites(product) => {
                write!(f, "{product} can lose a write otherwise, {UNLESS}")
            }
            Self::Login(trouble) => write!(f, "the login fails otherwise ({trouble})"),
            Self::Failed(trouble) => write!(f, "the target agreed to more and failed ({trouble})"),
        }
    }
}

/// How much a failure counts against a feature. The feature is given up when the weights of its
/// failures add up to [`Evidence::Proof`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Evidence {
    Slight = 1,
    Fair = 3,
    Strong = 6,
    Proof = 12,
}

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    withheld: Option<Cause>,
    /// The evidence since the feature last worked.
    strikes: u8,
    has_worked: bool,
    /// Whether a login that offered it has succeeded.
    is_accepted: bool,
    /// It is withheld only until the next login shows whether that helps.
    is_on_trial: bool,
}

/// What a session has learnt of its target. It outlasts logins.
#[derive(Clone, Copy, Debug, Default)]
pub struct Features {
    records: [Record; Feature::ALL.len()],
    product: Option<Product>,
    is_mended: bool,
    /// The feature that the last failed login is suspected of having failed over.
    suspect: Option<Feature>,
}

impl Features {
    fn record(&self, feature: Feature) -> Record {
        let record = self.records.get(feature as usize);
        record.copied().unwrap_or_default()
    }

    fn edit(&mut self, feature: Feature, change: impl FnOnce(&mut Record)) {
        self.records.get_mut(feature as usize).map(change);
    }

    fn withhold(&mut self, feature: Feature, cause: Cause) {
        self.edit(feature, |record| record.withheld = Some(cause));
    }

    /// Which target it is, if that is known.
    pub fn product(&self) -> Option<Product> {
        self.product
    }

    /// Records which target it is, if `product` names one, and says whether that has changed.
    pub(crate) fn recognise(&mut self, product: Option<Product>) -> bool {
        let known = self.product;
        self.product = product.or(known);
        self.product != known
    }

    /// The user says whether the target's known faults are mended. That lifts the precautions which
    /// cost something.
    pub fn set_mended(&mut self, is_mended: bool) {
        self.is_mended = is_mended;
        for record in self.records.iter_mut().filter(|_| is_mended) {
            let is_known =
                |cause: &mut _| matches!(cause, Cause::Crashes(_) | Cause::LosesWrites(_));
            record.withheld.take_if(is_known);
        }
    }

    pub(crate) fn habits(&self) -> Habits {
        let mut habits = self.product.map(Product::habits).unwrap_or_default();
        habits.remaps_silently &= !self.is_mended;
        habits.crashes_on_bad_digest &= !self.is_mended;
        habits
    }

    /// Withholds those features of `agreement` that the target is known to crash on or to lose writes
    /// with.
    pub(crate) fn take_precautions(&mut self, agreement: &Agreement, wants_several: bool) {
        let (Some(product), false) = (self.product, self.is_mended) else {
            return;
        };
        let (habits, params) = (product.habits(), agreement.params);
        if habits.crashes_in_recovery && params.retransmits() {
            self.withhold(Feature::Level1, Cause::Crashes(product));
        }
        if !habits.mishandles_shared_sessions || params.max_connections <= 1 {
            return;
        }
        // Over RDMA, LIO gives a lost connection up at once, and so cannot be made to wait for it.
        if params.rdma.is_some() {
            self.withhold(Feature::SeveralConnections, Cause::LosesWrites(product));
        } else if wants_several {
            self.withhold(Feature::SpreadWrites, Cause::LosesWrites(product));
        }
    }

    /// The session goes on over TCP, where the precaution for RDMA is not needed.
    pub(crate) fn handle_fallback(&mut self) {
        self.edit(Feature::SeveralConnections, |record| {
            record
                .withheld
                .take_if(|cause| matches!(cause, Cause::LosesWrites(_)));
        });
    }

    /// What the next login, and the session, must go without.
    pub fn withheld(&self) -> FeatureSet {
        let mut set = FeatureSet::default();
        // Folding a `Zip` can leave a check for overflow behind, and with it a panic.
        for (feature, record) in Feature::ALL.into_iter().zip(&self.records) {
            set = set.with_if(feature, record.withheld.is_some());
        }
        set
    }

    /// The features that are withheld for good, and not just on trial, each with its cause.
    pub fn causes(&self) -> impl Iterator<Item = (Feature, Cause)> + '_ {
        let records = Feature::ALL.into_iter().zip(&self.records);
        records
            .filter(|(_, record)| !record.is_on_trial)
            .filter_map(|(feature, record)| Some((feature, record.withheld?)))
    }

    /// A leading login has succeeded, so what is on trial was at fault.
    pub(crate) fn handle_login(&mut self, agreement: &Agreement) {
        self.recognise(agreement.product);
        self.suspect = None;
        for (feature, record) in Feature::ALL.into_iter().zip(&mut self.records) {
            record.is_on_trial = false;
            record.is_accepted |= agreement.offered.contains(feature);
        }
    }

    /// A leading login has failed, after a request with the features `in_play`. Says whether the
    /// next one is to go without one of them, and so is worth trying even after a refusal.
    pub fn handle_login_failure(&mut self, in_play: FeatureSet, trouble: Trouble) -> bool {
        use LoginError::{NoAlgorithm, Refused};
        // The statuses are those of section 11.13.5. A plain failure is one that the target has stated,
        // so that chance cannot explain it.
        let (is_about_chap, is_plain) = match trouble {
            Trouble::Login(Refused(LoginStatus(0x0201)) | NoAlgorithm) => (true, true),
            Trouble::Login(Refused(LoginStatus(0x0200 | 0x0207 | 0x020b))) => (false, true),
            Trouble::Login(Refused(LoginStatus(0x0300)))
            | Trouble::Lost(Failure::Closed | Failure::Socket(_) | Failure::Malformed { .. })
            | Trouble::LoginTimeout => (false, false),
            _ => return self.end_trials(),
        };
        let is_suspect = |&feature: &Feature| {
            let record = self.record(feature);
            let is_relevant = feature == Feature::ChapOrder || !is_about_chap;
            is_relevant && !record.is_accepted && record.withheld.is_none()
        };
        let Some(suspect) = in_play.iter().find(is_suspect) else {
            return self.end_trials();
        };
        // A login can be cut by chance, but seldom twice at the same point.
        if self.suspect.replace(suspect) != Some(suspect) && !is_plain {
            return false;
        }
        self.withhold(suspect, Cause::Login(trouble));
        self.edit(suspect, |record| record.is_on_trial = true);
        true
    }

    /// Restores the features on trial, since going without them has not helped. Always returns false,
    /// as [`Self::handle_login_failure`] then does.
    fn end_trials(&mut self) -> bool {
        self.suspect = None;
        for record in self.records.iter_mut().filter(|record| record.is_on_trial) {
            (record.withheld, record.is_on_trial) = (None, false);
        }
        false
    }

    pub(crate) fn has_worked(&self, feature: Feature) -> bool {
        self.record(feature).has_worked
    }

    pub(crate) fn note_success(&mut self, feature: Feature) {
        self.edit(feature, |record| record.has_worked = true);
        self.acquit(feature);
    }

    /// Something else is to blame for the failures so far.
    pub(crate) fn acquit(&mut self, feature: Feature) {
        self.edit(feature, |record| record.strikes = 0);
    }

    pub(crate) fn blame(&mut self, feature: Feature, evidence: Evidence, trouble: Trouble) {
        self.edit(feature, |record| {
            record.strikes = record.strikes.saturating_add(evidence as u8);
            if record.strikes >= Evidence::Proof as u8 {
                record.withheld.get_or_insert(Cause::Failed(trouble));
            }
        });
    }
}
