// SPDX-License-Identifier: GPL-2.0

//! Lists the keys of RFC 7143, section 13, and negotiates them by the rules of section 6.2.

use super::{Agreement, DigestChoice, LoginError, Offer};
use crate::{
    departure::{Departure, Departures},
    feature::{Feature, FeatureSet},
    iser,
    params::{
        Digests, IserParams, Params, Reporting, COUNTS, DEFAULT_FIRST_BURST, DEFAULT_MAX_BURST,
        DEFAULT_SEGMENT_LENGTH, LENGTHS, SHORTEST_SEGMENT,
    },
    product::Product,
    text::{self, Pair, TextError, Writer},
};
use core::ops::RangeInclusive;

/// How the result of a key follows from the values of the two sides.
#[derive(PartialEq, Eq)]
enum Rule {
    /// The lesser of two numbers in this range.
    Least(RangeInclusive<u32>),
    /// The greater of two numbers in this range.
    Most(RangeInclusive<u32>),
    And,
    Or,
    Digest,
    /// The target declares a number in this range.
    Declared(RangeInclusive<u32>),
    /// The target may declare it, and nothing follows from that.
    Informative,
    /// It belongs to [`super::chap`].
    Security,
    /// If the target offers it, we answer this.
    Answer(&'static str),
    /// Only initiators send it.
    Foreign,
}

/// Makes `Key` from a table. A row has the variant, the name on the wire, the rule and the default.
macro_rules! keys {
    ($($key:ident $name:literal: $rule:expr, $default:expr;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
        pub(super) enum Key { $($key,)* }

        impl Key {
            const ALL: &[Self] = &[$(Self::$key,)*];

            pub(super) fn name(self) -> &'static str {
                match self { $(Self::$key => $name,)* }
            }

            fn rule(self) -> Rule {
                use Rule::*;
                match self { $(Self::$key => $rule,)* }
            }

            pub(super) fn default(self) -> u32 {
                match self { $(Self::$key => $default,)* }
            }
        }
    };
}

// The order of the rows matters: `Key::SESSION` and `Key::ISER` are ranges of them, and are offered
// in this order.
keys! {
    HeaderDigest "HeaderDigest": Digest, 0;
    DataDigest "DataDigest": Digest, 0;
    Segment "MaxRecvDataSegmentLength": Declared(LENGTHS), DEFAULT_SEGMENT_LENGTH;
    TimeToWait "DefaultTime2Wait": Most(0..=3600), 2;
    TimeToRetain "DefaultTime2Retain": Least(0..=3600), 20;
    Level "ErrorRecoveryLevel": Least(0..=2), 0;
    Connections "MaxConnections": Least(COUNTS), 1;
    InitialR2t "InitialR2T": Or, 1;
    ImmediateData "ImmediateData": And, 1;
    MaxBurst "MaxBurstLength": Least(LENGTHS), DEFAULT_MAX_BURST;
    FirstBurst "FirstBurstLength": Least(LENGTHS), DEFAULT_FIRST_BURST;
    PdusInOrder "DataPDUInOrder": Or, 1;
    SequencesInOrder "DataSequenceInOrder": Or, 1;
    MaxR2t "MaxOutstandingR2T": Least(COUNTS), 1;
    Rdma "RDMAExtensions": And, 0;
    InitiatorSegment "InitiatorRecvDataSegmentLength": Least(LENGTHS), DEFAULT_SEGMENT_LENGTH;
    TargetSegment "TargetRecvDataSegmentLength": Least(LENGTHS), DEFAULT_SEGMENT_LENGTH;
    Unexpected "MaxOutstandingUnexpectedPDUs": Declared(0..=u32::MAX), 0;
    AhsLength "MaxAHSLength": Informative, 0;
    SolicitedOnly "TaggedBufferForSolicitedDataOnly": Informative, 0;
    PortalGroup "TargetPortalGroupTag": Declared(0..=65535), 0;
    TargetAlias "TargetAlias": Informative, 0;
    TargetAddress "TargetAddress": Informative, 0;
    TargetName "TargetName": Informative, 0;
    Architecture "X#NodeArchitecture": Informative, 0;
    AuthMethod "AuthMethod": Security, 0;
    ChapA "CHAP_A": Security, 0;
    ChapI "CHAP_I": Security, 0;
    ChapC "CHAP_C": Security, 0;
    ChapN "CHAP_N": Security, 0;
    ChapR "CHAP_R": Security, 0;
    TaskReporting "TaskReporting": Answer("RFC3720"), 0;
    ProtocolLevel "iSCSIProtocolLevel": Least(0..=31), 1;
    InMarker "IFMarker": Answer("No"), 0;
    OutMarker "OFMarker": Answer("No"), 0;
    InMarkerInterval "IFMarkInt": Answer("Reject"), 0;
    OutMarkerInterval "OFMarkInt": Answer("Reject"), 0;
    InitiatorName "InitiatorName": Foreign, 0;
    InitiatorAlias "InitiatorAlias": Foreign, 0;
    SessionType "SessionType": Foreign, 0;
    SendTargets "SendTargets": Foreign, 0;
}

impl Key {
    /// The keys that only the leading login of a normal session offers. A discovery session needs
    /// none of them.
    const SESSION: RangeInclusive<Self> = Self::TimeToWait..=Self::SequencesInOrder;

    /// The keys of RFC 7145, section 6, which a target without iSER does not understand.
    const ISER: RangeInclusive<Self> = Self::Rdma..=Self::Unexpected;

    fn among(range: RangeInclusive<Self>) -> impl Iterator<Item = Self> {
        let keys = Self::ALL.iter().copied();
        keys.filter(move |key| range.contains(key))
    }

    /// The key of a pair, if we know it.
    pub(super) fn of(pair: Pair<'_>) -> Option<Self> {
        let mut keys = Self::ALL.iter().copied();
        keys.find(|key| key.name().as_bytes() == pair.key)
    }

    /// The value of the first pair in `text` that has this key.
    pub(super) fn value_in(self, text: &[u8]) -> Option<&[u8]> {
        text::find(text, self.name().as_bytes()).map(|pair| pair.value)
    }

    /// That value, if it is a number that fits `T`.
    pub(super) fn number_in<T: TryFrom<u32>>(self, text: &[u8]) -> Option<T> {
        text::number(self.value_in(text)?)?.try_into().ok()
    }

    /// Reads a value, which may be out of range.
    fn parse(self, value: &[u8]) -> Option<u32> {
        let is = |word: &[u8]| value.eq_ignore_ascii_case(word);
        match self.rule() {
            Rule::Least(_) | Rule::Most(_) | Rule::Declared(_) => text::number(value),
            Rule::And | Rule::Or if is(b"No") || is(b"Yes") => Some(is(b"Yes").into()),
            Rule::Digest if is(b"None") || is(b"CRC32C") => Some(is(b"CRC32C").into()),
            _ => None,
        }
    }

    fn is_length(self) -> bool {
        [Rule::Least(LENGTHS), Rule::Declared(LENGTHS)].contains(&self.rule())
    }

    /// The nearest value that can be used. A length that is too short stays as it is, because the
    /// target may really take no more.
    fn fit(self, value: u32) -> u32 {
        match self.rule() {
            _ if self.is_length() => value.min(*LENGTHS.end()),
            Rule::Least(range) | Rule::Most(range) | Rule::Declared(range) => {
                value.max(*range.start()).min(*range.end())
            }
            _ => value,
        }
    }

    fn combine(self, ours: u32, theirs: u32) -> u32 {
        match self.rule() {
            Rule::Least(..) | Rule::And => ours.min(theirs),
            Rule::Most(..) | Rule::Or => ours.max(theirs),
            _ => theirs,
        }
    }

    /// Writes this key with a number, which for a Boolean key stands for No or Yes.
    pub(super) fn write(self, value: u32, out: &mut Writer<'_>) -> Result<(), TextError> {
        match (self.rule(), value) {
            (Rule::And | Rule::Or, 0) => self.write_text(b"No", out),
            (Rule::And | Rule::Or, _) => self.write_text(b"Yes", out),
            _ => out.number(self.name().as_bytes(), value),
        }
    }

    pub(super) fn write_text(self, value: &[u8], out: &mut Writer<'_>) -> Result<(), TextError> {
        out.pair(self.name().as_bytes(), value)
    }
}

/// What has happened to one key in this login.
#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    is_offered: bool,
    is_received: bool,
    result: Option<u32>,
}

/// The state of each key in one login.
#[derive(Debug)]
pub(super) struct Negotiation {
    offer: Offer,
    /// Whether this is the leading login. In any other, `offer` holds the session's settings, and
    /// only the keys of the connection count.
    is_leading: bool,
    reporting: Reporting,
    entries: [Entry; Key::ALL.len()],
    product: Option<Product>,
    pub(super) departures: Departures,
}

impl Negotiation {
    pub(super) fn new(offer: Offer, is_leading: bool) -> Self {
        Self {
            offer,
            is_leading,
            reporting: Reporting::Rfc3720,
            entries: [Entry::default(); Key::ALL.len()],
            product: None,
            departures: Departures::default(),
        }
    }

    fn entry(&self, key: Key) -> Entry {
        self.entries.get(key as usize).copied().unwrap_or_default()
    }

    fn update(&mut self, key: Key, change: impl FnOnce(&mut Entry)) {
        self.entries.get_mut(key as usize).map(change);
    }

    /// What we would choose.
    fn wanted(&self, key: Key) -> u32 {
        let params = &self.offer.params;
        match key {
            Key::TimeToWait => self.offer.time_to_wait,
            Key::TimeToRetain => params.time_to_retain,
            Key::Connections => params.max_connections,
            Key::Level => params.recovery_level.into(),
            Key::InitialR2t => params.initial_r2t.into(),
            Key::ImmediateData => params.immediate_data.into(),
            Key::MaxBurst => params.max_burst,
            Key::FirstBurst => params.first_burst.min(params.max_burst),
            Key::PdusInOrder => params.pdus_in_order.into(),
            Key::SequencesInOrder => params.sequences_in_order.into(),
            Key::MaxR2t => params.max_outstanding_r2t,
            Key::Rdma => params.rdma.is_some().into(),
            Key::InitiatorSegment => params.max_recv_segment,
            Key::TargetSegment => iser::SEND_SEGMENT,
            Key::Unexpected => iser::ALLOWANCE,
            _ => key.default(),
        }
    }

    /// A key without a result has its default, unless we wanted the more cautious value.
    fn result(&self, key: Key) -> u32 {
        self.entry(key)
            .result
            .unwrap_or_else(|| key.combine(self.wanted(key), key.default()))
    }

    fn allowed_r2ts(&self) -> u32 {
        let level = self.result(Key::Level);
        let is_in_order = self.result(Key::SequencesInOrder) != 0;
        Params::allowed_r2ts(level, is_in_order, self.wanted(Key::MaxR2t))
    }

    /// Offers `key` with the value that we would choose.
    fn propose(&mut self, key: Key, out: &mut Writer<'_>) -> Result<(), TextError> {
        self.update(key, |entry| entry.is_offered = true);
        let value = self.wanted(key);
        match (key, key.rule()) {
            (Key::HeaderDigest, _) => key.write_text(self.offer.header_digest.list(), out),
            (Key::DataDigest, _) => key.write_text(self.offer.data_digest.list(), out),
            (Key::TaskReporting, _) => key.write_text(Reporting::OFFER, out),
            // A login that repeats an earlier one may have got a value out of range from the target.
            (_, Rule::Least(range)) => key.write(key.fit(value).max(*range.start()), out),
            _ => key.write(value, out),
        }
    }

    /// Writes the first request of the operational stage, and says whether no keys are held back.
    pub(super) fn offer(
        &mut self,
        is_discovery: bool,
        out: &mut Writer<'_>,
    ) -> Result<bool, TextError> {
        match (self.offer.params.rdma, self.is_leading) {
            (None, _) => Key::Segment.write(self.offer.params.max_recv_segment, out)?,
            (Some(_), true) => {
                Key::among(Key::ISER).try_for_each(|key| self.propose(key, out))?;
                Key::SolicitedOnly.write_text(b"Yes", out)?;
            }
            // The other keys of RFC 7145 hold for the whole session.
            (Some(_), false) => {
                self.propose(Key::InitiatorSegment, out)?;
                self.propose(Key::TargetSegment, out)?;
            }
        }
        self.propose(Key::HeaderDigest, out)?;
        self.propose(Key::DataDigest, out)?;
        if is_discovery || !self.is_leading {
            return Ok(true);
        }
        for key in Key::among(Key::SESSION) {
            self.propose(key, out)?;
        }
        // Above level 0, how many R2Ts may be offered depends on the answers (section 13.19).
        if self.wanted(Key::Level) > 0 && self.wanted(Key::MaxR2t) > 1 {
            return Ok(false);
        }
        self.offer_r2ts(out)?;
        Ok(self.offer.params.reporting == Reporting::Rfc3720)
    }

    fn offer_r2ts(&mut self, out: &mut Writer<'_>) -> Result<(), TextError> {
        self.offer.params.max_outstanding_r2t = self.allowed_r2ts();
        let entry = self.entry(Key::MaxR2t);
        if entry.is_received || entry.is_offered {
            return Ok(());
        }
        self.propose(Key::MaxR2t, out)
    }

    /// Writes what [`Self::offer`] held back, unless the target has proposed it since. Some targets
    /// fail at TaskReporting, so it is offered only if there can be several connections.
    pub(super) fn offer_rest(&mut self, out: &mut Writer<'_>) -> Result<(), TextError> {
        self.offer_r2ts(out)?;
        let is_of_use = self.offer.params.reporting != Reporting::Rfc3720
            && self.result(Key::Connections) > 1
            && !self.entry(Key::TaskReporting).is_received;
        if is_of_use {
            self.propose(Key::TaskReporting, out)?;
        }
        Ok(())
    }

    /// The features of the keys that have been offered.
    pub(super) fn offered(&self) -> FeatureSet {
        let params = &self.offer.params;
        let is_offered = |key| self.entry(key).is_offered;
        let features = match is_offered(Key::Connections) {
            true => FeatureSet::offered(params.recovery_level, params.max_connections > 1),
            false => FeatureSet::default(),
        };
        features.with_if(Feature::TaskReporting, is_offered(Key::TaskReporting))
    }

    /// Takes the whole text of a response, and writes the answers that it calls for.
    pub(super) fn handle_text(
        &mut self,
        is_operational: bool,
        text: &[u8],
        out: &mut Writer<'_>,
    ) -> Result<(), LoginError> {
        // Our answer to a proposal of MaxOutstandingR2T depends on the keys around it, so that key
        // is left for a second pass.
        for is_late in [false, true] {
            for pair in text::pairs(text) {
                let Ok(pair) = pair else {
                    self.departures.insert(Departure::LoginText);
                    continue;
                };
                match Key::of(pair) {
                    key if is_late != (key == Some(Key::MaxR2t)) => {}
                    Some(key) => self.handle_pair(is_operational, key, pair, out)?,
                    // An answer to an answer could go on for ever.
                    None if is_reserved(pair.value) => {}
                    None => out.pair(pair.key, b"NotUnderstood")?,
                }
            }
        }
        Ok(())
    }

    fn handle_pair(
        &mut self,
        is_operational: bool,
        key: Key,
        pair: Pair<'_>,
        out: &mut Writer<'_>,
    ) -> Result<(), LoginError> {
        let (rule, entry) = (key.rule(), self.entry(key));
        let value = key.parse(pair.value.trim_ascii());
        let is_in_place = match rule {
            Rule::Informative => {
                let alias = (key == Key::TargetAlias).then_some(pair.value);
                self.product = alias.and_then(Product::from_alias).or(self.product);
                return Ok(());
            }
            Rule::Foreign => false,
            // A target that skips the operational stage answers keys of both stages at once.
            Rule::Security => !self.entry(Key::HeaderDigest).is_offered,
            // A declaration holds, wherever it is made.
            Rule::Declared(_) => true,
            _ => is_operational,
        };
        // Some targets declare their portal group in each stage.
        let is_repeat = entry.is_received && (key != Key::PortalGroup || value != entry.result);
        if !is_in_place || is_repeat || value != key.parse(pair.value) {
            self.departures.insert(Departure::LoginText);
        }
        // Of two values, the later is what the target will act on. It gets no second answer.
        let needs_answer =
            !(entry.is_offered || entry.is_received || matches!(rule, Rule::Declared(_)));
        if !is_in_place || (is_repeat && value.is_none()) {
            return Ok(());
        }
        // No target can object to a write without immediate data.
        let fallback = (key == Key::ImmediateData).then_some(0);
        let result = match (rule, pair.value, value) {
            (Rule::Security, ..) => None,
            (Rule::Answer(_), answer, _) if entry.is_offered => {
                self.reporting = Reporting::from_answer(answer);
                None
            }
            (Rule::Answer(_), ..) if is_reserved(pair.value) => None,
            (Rule::Answer(answer), ..) => {
                let is_possible = key != Key::TaskReporting || pair.lists(answer.as_bytes());
                let answer = if is_possible { answer } else { "Reject" };
                key.write_text(answer.as_bytes(), out)?;
                None
            }
            // The target will expect unsolicited data up to the default, and no less.
            (_, b"Reject", _) if matches!(key, Key::FirstBurst | Key::MaxBurst) => {
                Some(key.default())
            }
            (_, b"Irrelevant" | b"Reject", _) => fallback,
            // LIO says this of whatever it takes for a key of the leading login.
            (_, b"NotUnderstood", _) if !self.is_leading || Key::ISER.contains(&key) => None,
            (.., Some(value)) if needs_answer => {
                let ours = match key {
                    Key::MaxR2t => self.allowed_r2ts(),
                    _ => self.wanted(key),
                };
                let result = key.combine(ours, key.fit(value));
                key.write(result, out)?;
                Some(result)
            }
            (.., Some(value)) => Some(self.take_answer(key, value)?),
            // Nobody could say which digests the PDUs will have.
            (Rule::Digest, ..) if !is_reserved(pair.value) => {
                return Err(LoginError::BadValue(key.name()))
            }
            _ => {
                self.departures.insert(Departure::LoginValue);
                if needs_answer && !is_reserved(pair.value) {
                    key.write_text(b"Reject", out)?;
                }
                fallback
            }
        };
        self.update(key, |entry| entry.is_received = true);
        self.update(key, |entry| entry.result = result);
        Ok(())
    }

    /// The result of a key that the target has answered or declared. A value that the key's rule
    /// does not allow counts as a departure.
    fn take_answer(&mut self, key: Key, answer: u32) -> Result<u32, LoginError> {
        let by_rule = key.combine(self.wanted(key), key.fit(answer));
        if by_rule != answer || (key.is_length() && answer < *LENGTHS.start()) {
            self.departures.insert(Departure::LoginValue);
        }
        let unwanted_digest = |choice: DigestChoice| answer != 0 && !choice.permits(true);
        let bad_value = Err(LoginError::BadValue(key.name()));
        match key {
            // A required digest that is missing gets an error of its own in `finish`.
            Key::HeaderDigest if unwanted_digest(self.offer.header_digest) => bad_value,
            Key::DataDigest if unwanted_digest(self.offer.data_digest) => bad_value,
            Key::Segment if answer < SHORTEST_SEGMENT => Ok(key.default()),
            // These say what the target will send or expect, and we can work with any value.
            Key::FirstBurst | Key::PdusInOrder | Key::SequencesInOrder => Ok(key.fit(answer)),
            // Above level 0 this limits a read, which must have room for a block.
            Key::MaxBurst => Ok(key.fit(answer).max(*LENGTHS.start())),
            _ => Ok(by_rule),
        }
    }

    /// Returns what has been negotiated, unless it lacks something that we require. The caller
    /// adds the result of the security stage.
    pub(super) fn finish(&self, tsih: u16) -> Result<Agreement, LoginError> {
        let is_on = |key| self.result(key) != 0;
        for (key, choice) in [
            (Key::HeaderDigest, self.offer.header_digest),
            (Key::DataDigest, self.offer.data_digest),
        ] {
            if !choice.permits(is_on(key)) {
                return Err(LoginError::DigestRefused(key.name()));
            }
        }
        let mut params = Params {
            digests: Digests {
                header: is_on(Key::HeaderDigest),
                data: is_on(Key::DataDigest),
            },
            max_recv_segment: self.offer.params.max_recv_segment,
            max_send_segment: self.result(Key::Segment),
            initial_r2t: is_on(Key::InitialR2t),
            immediate_data: is_on(Key::ImmediateData),
            first_burst: self.result(Key::FirstBurst).min(self.result(Key::MaxBurst)),
            max_burst: self.result(Key::MaxBurst),
            max_outstanding_r2t: self.result(Key::MaxR2t),
            pdus_in_order: is_on(Key::PdusInOrder),
            sequences_in_order: is_on(Key::SequencesInOrder),
            recovery_level: u8::try_from(self.result(Key::Level)).unwrap_or(0),
            max_connections: self.result(Key::Connections),
            time_to_retain: self.result(Key::TimeToRetain),
            reporting: self.reporting,
            rdma: None,
        };
        if self.offer.params.rdma.is_some() {
            if self.is_leading && !is_on(Key::Rdma) {
                return Err(LoginError::RdmaDeclined);
            }
            params.max_recv_segment = self.result(Key::InitiatorSegment);
            params.max_send_segment = self.result(Key::TargetSegment);
            let answer = self.entry(Key::Unexpected);
            params.rdma = Some(IserParams {
                // A declaration needs no answer.
                knows_allowance: !answer.is_received || answer.result.is_some(),
                allowance: answer.result.unwrap_or(0),
            });
        }
        if !self.is_leading {
            params = Params {
                max_recv_segment: params.max_recv_segment,
                max_send_segment: params.max_send_segment,
                ..self.offer.params
            };
        }
        params.heed_allowance();
        if let Err(error) = params.check() {
            return Err(LoginError::BadValue(error.key));
        }
        let portal_group = self.entry(Key::PortalGroup).result;
        let agreement = Agreement {
            params,
            time_to_wait: self.result(Key::TimeToWait),
            tsih,
            portal_group: portal_group.and_then(|tag| u16::try_from(tag).ok()),
            algorithm: None,
            product: self.product,
            offered: self.offered(),
            departures: self.departures,
        };
        Ok(agreement.heeding_tsih())
    }
}

/// Whether a value is one of the answers that section 6.2 reserves for all keys.
fn is_reserved(value: &[u8]) -> bool {
    matches!(value, b"NotUnderstood" | b"Irrelevant" | b"Reject")
}
