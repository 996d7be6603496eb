// SPDX-License-Identifier: GPL-2.0

//! The keys of RFC 7143, section 13, and the rules by which they are negotiated (section 6.2).

use super::{Agreement, Algorithm, LoginError, Offer};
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

#[derive(PartialEq, Eq)]
enum Rule {
    /// The lesser of two numbers in this range.
    Least(RangeInclusive<u32>),
    /// The greater.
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

macro_rules! keys {
    ($($key:ident $name:literal: $rule:expr, $default:expr;)*) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        enum Key { $($key,)* }

        impl Key {
            const ALL: &[Self] = &[$(Self::$key,)*];

            fn name(self) -> &'static str {
                match self { $(Self::$key => $name,)* }
            }

            fn rule(self) -> Rule {
                use Rule::*;
                match self { $(Self::$key => $rule,)* }
            }

            fn default(self) -> u32 {
                match self { $(Self::$key => $default,)* }
            }
        }
    };
}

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
    /// What only the leading login of a normal session offers. A discovery session needs none of it.
    const SESSION: [Self; 10] = [
        Self::TimeToWait,
        Self::TimeToRetain,
        Self::Level,
        Self::Connections,
        Self::InitialR2t,
        Self::ImmediateData,
        Self::MaxBurst,
        Self::FirstBurst,
        Self::PdusInOrder,
        Self::SequencesInOrder,
    ];

    /// Those of RFC 7145, section 6, which a target without iSER does not understand.
    const ISER: [Self; 4] = [
        Self::Rdma,
        Self::InitiatorSegment,
        Self::TargetSegment,
        Self::Unexpected,
    ];

    /// Reads a value, which may be out of range.
    fn parse(self, value: &[u8]) -> Option<u32> {
        let among = |words: [&[u8]; 2]| {
            let mut numbered = (0..).zip(words);
            numbered.find_map(|(number, word)| value.eq_ignore_ascii_case(word).then_some(number))
        };
        match self.rule() {
            Rule::Least(_) | Rule::Most(_) | Rule::Declared(_) => text::number(value),
            Rule::And | Rule::Or => among([b"No", b"Yes"]),
            Rule::Digest => among([b"None", b"CRC32C"]),
            _ => None,
        }
    }

    /// The nearest value that can be used. A length that is too short is kept to, because the target
    /// may really take no more.
    fn fit(self, value: u32) -> u32 {
        match self.rule() {
            Rule::Least(range) | Rule::Declared(range) if range == LENGTHS => {
                value.min(*range.end())
            }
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

    fn write(self, value: u32, out: &mut Writer<'_>) -> Result<(), TextError> {
        let name = self.name().as_bytes();
        match (self.rule(), value) {
            (Rule::And | Rule::Or, 0) => out.pair(name, b"No"),
            (Rule::And | Rule::Or, _) => out.pair(name, b"Yes"),
            _ => out.number(name, value),
        }
    }
}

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
    /// If not, the offer holds the session's settings, and only a connection's own keys count.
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
        let is_in_order = self.result(Key::SequencesInOrder) != 0;
        Params::allowed_r2ts(
            self.result(Key::Level),
            is_in_order,
            self.wanted(Key::MaxR2t),
        )
    }

    fn propose(&mut self, key: Key, value: u32, out: &mut Writer<'_>) -> Result<(), TextError> {
        self.update(key, |entry| entry.is_offered = true);
        match key {
            Key::HeaderDigest => out.pair(key.name().as_bytes(), self.offer.header_digest.list()),
            Key::DataDigest => out.pair(key.name().as_bytes(), self.offer.data_digest.list()),
            Key::TaskReporting => out.pair(key.name().as_bytes(), Reporting::OFFER),
            // A login that repeats another may hold a value which that one's target had no right to.
            _ => match key.rule() {
                Rule::Least(range) => key.write(key.fit(value).max(*range.start()), out),
                _ => key.write(value, out),
            },
        }
    }

    /// Writes the first request of the operational stage, and says whether that is all.
    pub(super) fn offer(
        &mut self,
        is_discovery: bool,
        out: &mut Writer<'_>,
    ) -> Result<bool, TextError> {
        match self.offer.params.rdma {
            Some(_) => Key::ISER
                .into_iter()
                .try_for_each(|key| self.propose(key, self.wanted(key), out))
                .and_then(|()| out.pair(Key::SolicitedOnly.name().as_bytes(), b"Yes")),
            None => Key::Segment.write(self.offer.params.max_recv_segment, out),
        }?;
        self.propose(Key::HeaderDigest, 0, out)?;
        self.propose(Key::DataDigest, 0, out)?;
        if is_discovery || !self.is_leading {
            return Ok(true);
        }
        for key in Key::SESSION {
            self.propose(key, self.wanted(key), out)?;
        }
        // How many R2Ts may be offered then depends on the answers.
        let holds_r2ts = self.wanted(Key::Level) > 0 && self.wanted(Key::MaxR2t) > 1;
        if !holds_r2ts {
            self.offer_r2ts(out)?;
        }
        Ok(!holds_r2ts && self.offer.params.reporting == Reporting::Rfc3720)
    }

    fn offer_r2ts(&mut self, out: &mut Writer<'_>) -> Result<(), TextError> {
        self.offer.params.max_outstanding_r2t = self.allowed_r2ts();
        let entry = self.entry(Key::MaxR2t);
        if entry.is_received || entry.is_offered {
            return Ok(());
        }
        self.propose(Key::MaxR2t, self.wanted(Key::MaxR2t), out)
    }

    /// Writes what [`Self::offer`] held back, unless the target has raised it since. Some targets
    /// fail at TaskReporting, so it is offered only if there can be several connections.
    pub(super) fn offer_rest(&mut self, out: &mut Writer<'_>) -> Result<(), TextError> {
        self.offer_r2ts(out)?;
        let is_of_use = self.offer.params.reporting != Reporting::Rfc3720
            && self.result(Key::Connections) > 1
            && !self.entry(Key::TaskReporting).is_received;
        match is_of_use {
            true => self.propose(Key::TaskReporting, 0, out),
            false => Ok(()),
        }
    }

    /// The features of the keys that have been offered.
    pub(super) fn offered(&self) -> FeatureSet {
        let params = &self.offer.params;
        let is_offered = |key| self.entry(key).is_offered;
        match is_offered(Key::Connections) {
            true => FeatureSet::offered(params.recovery_level, params.max_connections),
            false => FeatureSet::default(),
        }
        .with_if(Feature::TaskReporting, is_offered(Key::TaskReporting))
    }

    /// Takes the whole text of a response, and writes the answers that it calls for.
    pub(super) fn handle_text(
        &mut self,
        is_operational: bool,
        text: &[u8],
        out: &mut Writer<'_>,
    ) -> Result<(), LoginError> {
        // Our answer to a proposal of MaxOutstandingR2T depends on the keys around it.
        for is_late in [false, true] {
            for pair in text::pairs(text) {
                let Ok(pair) = pair else {
                    self.departures.insert(Departure::LoginText);
                    continue;
                };
                let key = Key::ALL
                    .iter()
                    .copied()
                    .find(|key| key.name().as_bytes() == pair.key);
                match key {
                    _ if is_late != (key == Some(Key::MaxR2t)) => {}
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
        let is_answer = entry.is_offered || entry.is_received;
        if !is_in_place || (is_repeat && value.is_none()) {
            return Ok(());
        }
        let result = match (rule, pair.value) {
            (Rule::Security, _) => None,
            (Rule::Answer(_), answer) if entry.is_offered => {
                self.reporting = Reporting::from_answer(answer);
                None
            }
            (Rule::Answer(_), _) if is_reserved(pair.value) => None,
            (Rule::Answer(answer), _) => {
                let is_possible = key != Key::TaskReporting || pair.lists(answer.as_bytes());
                out.pair(
                    pair.key,
                    if is_possible { answer } else { "Reject" }.as_bytes(),
                )?;
                None
            }
            // The target will expect unsolicited data up to the default, and no less.
            (_, b"Reject") if matches!(key, Key::FirstBurst | Key::MaxBurst) => Some(key.default()),
            // No target can object to a write without immediate data.
            (_, b"Irrelevant" | b"Reject") => (key == Key::ImmediateData).then_some(0),
            // LIO says this of whatever it takes for a key of the leading login.
            (_, b"NotUnderstood") if !self.is_leading || Key::ISER.contains(&key) => None,
            (rule, _) => match value {
                Some(value) if is_answer || matches!(rule, Rule::Declared(_)) => {
                    Some(self.take_answer(key, value)?)
                }
                Some(value) => {
                    let ours = if key == Key::MaxR2t {
                        self.allowed_r2ts()
                    } else {
                        self.wanted(key)
                    };
                    let result = key.combine(ours, key.fit(value));
                    key.write(result, out)?;
                    Some(result)
                }
                // Nobody could say which digests the PDUs will have.
                None if rule == Rule::Digest && !is_reserved(pair.value) => {
                    return Err(LoginError::BadValue(key.name()))
                }
                None => {
                    self.departures.insert(Departure::LoginValue);
                    if !is_answer && !matches!(rule, Rule::Declared(_)) && !is_reserved(pair.value)
                    {
                        out.pair(pair.key, b"Reject")?;
                    }
                    (key == Key::ImmediateData).then_some(0)
                }
            },
        };
        self.update(key, |entry| {
            (entry.is_received, entry.result) = (true, result)
        });
        Ok(())
    }

    /// The result of a key that the target has answered or declared, whether or not it may so.
    fn take_answer(&mut self, key: Key, answer: u32) -> Result<u32, LoginError> {
        let by_rule = key.combine(self.wanted(key), key.fit(answer));
        let is_short = answer < *LENGTHS.start()
            && [Rule::Least(LENGTHS), Rule::Declared(LENGTHS)].contains(&key.rule());
        if by_rule != answer || is_short {
            self.departures.insert(Departure::LoginValue);
        }
        Ok(match key {
            // A missing digest gets an error of its own at the end.
            Key::HeaderDigest if answer != 0 && !self.offer.header_digest.permits(true) => {
                return Err(LoginError::BadValue(key.name()))
            }
            Key::DataDigest if answer != 0 && !self.offer.data_digest.permits(true) => {
                return Err(LoginError::BadValue(key.name()))
            }
            Key::Segment if answer < SHORTEST_SEGMENT => key.default(),
            // These say what the target will send or expect, and we can do with any of it.
            Key::FirstBurst | Key::PdusInOrder | Key::SequencesInOrder => key.fit(answer),
            // Above level 0 this limits a read, which must have room for a block.
            Key::MaxBurst => key.fit(answer).max(*LENGTHS.start()),
            _ => by_rule,
        })
    }

    fn finish_rdma(&self, params: &mut Params) -> Result<(), LoginError> {
        if self.result(Key::Rdma) == 0 {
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
        Ok(())
    }

    pub(super) fn finish(
        &self,
        tsih: u16,
        algorithm: Option<Algorithm>,
    ) -> Result<Agreement, LoginError> {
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
            self.finish_rdma(&mut params)?;
        }
        if !self.is_leading {
            params = Params {
                max_send_segment: params.max_send_segment,
                ..self.offer.params
            };
        }
        params
            .check()
            .map_err(|error| LoginError::BadValue(error.key))?;
        Ok(Agreement {
            params,
            time_to_wait: self.result(Key::TimeToWait),
            tsih,
            portal_group: self
                .entry(Key::PortalGroup)
                .result
                .and_then(|tag| u16::try_from(tag).ok()),
            algorithm,
            product: self.product,
            offered: self.offered(),
            departures: self.departures,
        }
        .heeding_tsih())
    }
}

fn is_reserved(value: &[u8]) -> bool {
    matches!(value, b"NotUnderstood" | b"Irrelevant" | b"Reject")
}
