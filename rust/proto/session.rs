// SPDX-License-Identifier: GPL-2.0

//! The session machine owns everything that is not on the path of a command: it connects, logs in
//! and out, recovers connections and sessions, runs task management, and takes turns with iscsid.
//!
//! Its caller feeds it [`Event`]s and carries out the [`Action`]s that it then asks for:
//!
//! ```text
//! session.handle(cx, event);
//! while let Some(action) = session.poll() { carry out the action }
//! ```
//!
//! The result of an action comes back as another event. [`Event::Timeout`] lets the machine take the
//! next step that is due, so the caller repeats it until no action follows. It then sleeps until
//! [`Session::poll_timeout`], or until [`Session::poll_attention`] asks for another run.
//!
//! Events that come from softirq context or from the user only change the state and ask for
//! attention. So only the one task that holds the caller's mutex ever has actions to carry out.
//!
//! `state` has the data, and `machine` the entry points. Each of the other files adds the methods for
//! one subject.

mod blame;
mod change;
mod closing;
mod commands;
mod connecting;
mod event;
mod history;
mod host_names;
mod iscsid;
mod login;
mod logout;
mod loss;
mod machine;
mod messages;
mod old_session;
mod policy;
mod recovery;
mod routes;
mod scanning;
mod scheduling;
mod standby;
mod state;
mod status;
mod timers;

pub use event::{
    Action, Change, ChangeState, Context, Event, Names, Notice, Observed, Owner, Refusal,
};
pub use history::History;
pub use policy::{Defaults, Options, Policy, Route};
pub use state::Session;
pub use status::{Activity, Admission, ConnectionActivity};
