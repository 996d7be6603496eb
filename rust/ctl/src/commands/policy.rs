// SPDX-License-Identifier: GPL-2.0

//! Implements `iscsictl policy`, which keeps the saved policies and those in the driver in step.

use crate::{
    cli::{PolicyCommand, SetPolicyArgs},
    error::{Error, Exit, Result},
    globals::Globals,
    names::IscsiName,
    netlink::Driver,
    output::{self, Failures},
    policy::{check_target, LoadedPolicy, SavedPolicy},
    route, settings,
};
use serde::Serialize;
use serde_json::{Map, Value};

/// Opens the driver. If it is not loaded, a note says so and names the `consequence`.
fn driver_if_loaded(consequence: &str) -> Result<Option<Driver>> {
    match Driver::open() {
        Err(error) if error.exit == Exit::NoDriver => {
            output::note(format!("{}, so {consequence}", error.message));
            Ok(None)
        }
        other => other.map(Some),
    }
}

fn set(globals: &Globals, arguments: SetPolicyArgs) -> Result {
    let portals = route::parse_flags(&arguments.portals)?;
    let policy = SavedPolicy::new(arguments.target, portals, arguments.settings)?;
    let resolved = policy.resolve()?;
    // What the driver refuses is not saved.
    let Some(driver) = driver_if_loaded("the policy waits for `iscsictl policy load`")? else {
        return globals.policies.put(&policy);
    };
    driver.set_policy(&resolved)?;
    let saved = globals.policies.put(&policy);
    saved.map_err(|error| error.about("the kernel has the policy, but it is not saved"))?;
    if policy.requires_ipsec() {
        for session in driver
            .sessions()?
            .iter()
            .filter(|it| policy.is_unmet_by(it))
        {
            output::note(format!(
                "session {0} does not require IPsec until `iscsictl reconnect {0}`",
                session.id
            ));
        }
    }
    Ok(())
}

fn remove(globals: &Globals, target: &IscsiName) -> Result {
    check_target(target).map_err(Error::invalid)?;
    let mut was_loaded = false;
    if let Some(driver) = driver_if_loaded("only a saved policy is removed")? {
        was_loaded = driver
            .policies()?
            .iter()
            .any(|policy| policy.target == target.0);
        driver.remove_policy(target)?;
    }
    if !globals.policies.remove(target)? && !was_loaded {
        output::note(format!("there is no policy for {target}"));
    }
    Ok(())
}

fn load(globals: &Globals) -> Result {
    let (driver, mut failures) = (Driver::open()?, Failures::default());
    for policy in globals.policies.readable(&mut failures)? {
        let sent = policy
            .resolve()
            .and_then(|resolved| driver.set_policy(&resolved));
        // A name server that is down must not let iscsid log in without IPsec.
        if sent.is_err() && policy.requires_ipsec() {
            failures.check(driver.set_policy(&policy.without_routes()));
        }
        failures.check(sent.map_err(|error| error.about(&policy.target)));
    }
    failures.finish()
}

#[derive(Serialize)]
struct PolicyListing {
    target: String,
    portals: Vec<String>,
    settings: Map<String, Value>,
    saved: bool,
    /// `loaded`, `differs` or `absent`.
    kernel: &'static str,
}

impl PolicyListing {
    fn saved(policy: &SavedPolicy, loaded: Option<&LoadedPolicy>) -> Self {
        let is_current =
            |loaded: &LoadedPolicy| policy.resolve().is_ok_and(|ours| ours.is_like(loaded));
        Self {
            target: policy.target.0.clone(),
            portals: policy.portals.iter().map(ToString::to_string).collect(),
            settings: settings::given(&policy.settings),
            saved: true,
            kernel: match loaded.map(is_current) {
                Some(true) => "loaded",
                Some(false) => "differs",
                None => "absent",
            },
        }
    }

    fn unsaved(loaded: LoadedPolicy) -> Self {
        Self {
            portals: loaded.routes.iter().map(ToString::to_string).collect(),
            settings: loaded.given_settings(),
            target: loaded.target,
            saved: false,
            kernel: "loaded",
        }
    }

    fn row(&self) -> [String; 11] {
        let setting = |name| match self.settings.get(name) {
            Some(Value::String(text)) => text.clone(),
            Some(&Value::Bool(is_on)) => output::yes_or_no(is_on),
            other => output::or_dash(other),
        };
        [
            self.target.clone(),
            output::yes_or_no(self.saved),
            self.kernel.into(),
            setting("connections"),
            setting("placement"),
            setting("erl"),
            setting("time_to_retain"),
            output::list_or("-", " ", self.portals.iter()),
            setting("mended_target"),
            setting("require_ipsec"),
            setting("poll_queues"),
        ]
    }
}

fn list(globals: &Globals) -> Result {
    let (mut failures, mut listed) = (Failures::default(), Vec::new());
    let mut loaded = driver_if_loaded("no policy is in force")?
        .map_or(Ok(Vec::new()), |driver| driver.policies())?;
    for policy in globals.policies.readable(&mut failures)? {
        let is_same = |other: &LoadedPolicy| other.target == policy.target.0;
        let current = loaded.iter().position(is_same).map(|at| loaded.remove(at));
        listed.push(PolicyListing::saved(&policy, current.as_ref()));
    }
    listed.extend(loaded.into_iter().map(PolicyListing::unsaved));
    if globals.json {
        output::json(&listed)?;
    } else {
        let heading = [
            "TARGET",
            "SAVED",
            "KERNEL",
            "CONNS",
            "PLACEMENT",
            "ERL",
            "RETAIN",
            "PORTALS",
            "MENDED",
            "IPSEC",
            "POLLED",
        ];
        let is_set = |name| listed.iter().any(|it| it.settings.contains_key(name));
        let optional = ["poll_queues", "require_ipsec", "mended_target"].into_iter();
        let hidden = optional.take_while(|&name| !is_set(name)).count();
        output::table_without_last(hidden, Some(heading), listed.iter().map(PolicyListing::row))?;
    }
    failures.finish()
}

pub fn run(globals: &Globals, command: PolicyCommand) -> Result {
    match command {
        PolicyCommand::Set(arguments) => set(globals, arguments),
        PolicyCommand::Remove { target } => remove(globals, &target),
        PolicyCommand::List => list(globals),
        PolicyCommand::Load => load(globals),
    }
}
