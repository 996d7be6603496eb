// SPDX-License-Identifier: GPL-2.0

//! Collects samples into families, and writes them in Prometheus's text format or as JSON.

use crate::output;
use prometheus::proto::{self as model, MetricFamily, MetricType};
use proto::latency::COARSE_BOUNDS;
use serde::Serialize;
use std::collections::BTreeMap;

pub type Labels = BTreeMap<&'static str, String>;

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Measure {
    Value(f64),
    Histogram {
        /// Each upper bound in seconds, and how many durations were within it.
        buckets: Vec<(f64, u64)>,
        count: u64,
        sum: f64,
    },
}

#[derive(Serialize)]
struct Series {
    labels: Labels,
    #[serde(flatten)]
    measure: Measure,
}

#[derive(Serialize)]
struct SeriesFamily {
    help: &'static str,
    samples: Vec<Series>,
}

/// The families by name. One whose name ends in `_total` is a counter.
#[derive(Default, Serialize)]
pub struct Exposition(BTreeMap<String, SeriesFamily>);

/// The format has an escape for a line break, and for no other character that a terminal obeys.
fn label(name: &str, value: &str) -> model::LabelPair {
    let mut pair = model::LabelPair::default();
    pair.set_name(name.into());
    pair.set_value(Vec::from_iter(value.split('\n').map(output::escape)).join("\n"));
    pair
}

impl Series {
    fn to_model(&self, name: &str) -> (MetricType, model::Metric) {
        let mut metric = model::Metric::default();
        metric.set_label(
            self.labels
                .iter()
                .map(|(name, value)| label(name, value))
                .collect(),
        );
        let kind = match &self.measure {
            Measure::Value(value) if name.ends_with("_total") => {
                let mut counter = model::Counter::default();
                counter.set_value(*value);
                metric.set_counter(counter);
                MetricType::COUNTER
            }
            Measure::Value(value) => {
                let mut gauge = model::Gauge::default();
                gauge.set_value(*value);
                metric.set_gauge(gauge);
                MetricType::GAUGE
            }
            Measure::Histogram {
                buckets,
                count,
                sum,
            } => {
                let bucket = |&(bound, within): &(f64, u64)| {
                    let mut bucket = model::Bucket::default();
                    bucket.set_upper_bound(bound);
                    bucket.set_cumulative_count(within);
                    bucket
                };
                let mut histogram = model::Histogram::default();
                histogram.set_bucket(buckets.iter().map(bucket).collect());
                histogram.set_sample_count(*count);
                histogram.set_sample_sum(*sum);
                metric.set_histogram(histogram);
                MetricType::HISTOGRAM
            }
        };
        (kind, metric)
    }
}

impl Exposition {
    fn push(&mut self, name: &str, help: &'static str, labels: &Labels, measure: Measure) {
        let (samples, labels) = (Vec::new(), labels.clone());
        let family = self.0.entry(format!("iscsi_{name}"));
        let family = family.or_insert(SeriesFamily { help, samples });
        family.samples.push(Series { labels, measure });
    }

    pub fn add(&mut self, name: &str, help: &'static str, labels: &Labels, value: f64) {
        self.push(name, help, labels, Measure::Value(value));
    }

    /// `counts` has the buckets of [`COARSE_BOUNDS`].
    pub fn add_latency(&mut self, name: &str, labels: &Labels, counts: &[u64], sum_us: u64) {
        let mut within = 0;
        let buckets = COARSE_BOUNDS.iter().zip(counts).map(|(&bound, count)| {
            within += count;
            (f64::from(bound) / 1e6, within)
        });
        let measure = Measure::Histogram {
            buckets: buckets.collect(),
            count: counts.iter().sum(),
            sum: sum_us as f64 / 1e6,
        };
        self.push(
            name,
            "The time from taking a command to its status.",
            labels,
            measure,
        );
    }

    pub fn to_text(&self) -> prometheus::Result<String> {
        let family = |(name, ours): (&String, &SeriesFamily)| {
            let mut family = MetricFamily::default();
            family.set_name(name.clone());
            family.set_help(ours.help.into());
            for (kind, metric) in ours.samples.iter().map(|series| series.to_model(name)) {
                family.set_field_type(kind);
                family.mut_metric().push(metric);
            }
            family
        };
        prometheus::TextEncoder::new().encode_to_string(&Vec::from_iter(self.0.iter().map(family)))
    }
}
