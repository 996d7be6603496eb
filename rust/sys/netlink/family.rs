// SPDX-License-Identifier: GPL-2.0

//! This module registers a generic netlink family, passes its requests to a handler, and sends its
//! events.

use super::{message::Envelope, GenlMessage, NlAttributes, NlaPolicy};
use crate::{bindings, net::Namespace};
use core::{
    fmt::{self, Arguments, Write},
    ptr::NonNull,
    slice,
};
use kernel::{
    error::{from_result, to_result},
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    types::Opaque,
};

const EVENT_LENGTH: usize = 2 << 10;

/// The lengths of the netlink header and of the generic one.
const HEADERS: usize = 20;

/// Why a request fails.
pub struct GenlError {
    error: Error,
    /// It stays zero-terminated.
    text: [u8; bindings::NETLINK_MAX_FMTMSG_LEN as usize],
    length: usize,
}

impl GenlError {
    /// An error with a message for the caller, which is cut to 79 bytes.
    pub fn new(error: Error, message: Arguments<'_>) -> Self {
        let mut this = Self::from(error);
        let _ = this.write_fmt(message);
        this
    }
}

/// Makes a [`GenlError`] from an errno and the arguments of a format string.
#[macro_export]
macro_rules! genl_error {
    ($error:expr, $($message:tt)+) => {
        $crate::netlink::GenlError::new($error, format_args!($($message)+))
    };
}

impl From<Error> for GenlError {
    fn from(error: Error) -> Self {
        Self {
            error,
            text: [0; bindings::NETLINK_MAX_FMTMSG_LEN as usize],
            length: 0,
        }
    }
}

impl Write for GenlError {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let [room @ .., _terminator] = &mut self.text;
        room.iter_mut()
            .skip(self.length)
            .zip(text.bytes())
            .for_each(|(to, from)| *to = from);
        self.length = self.length.saturating_add(text.len());
        Ok(())
    }
}

/// A request that has passed its command's policy and its check of privilege.
pub struct GenlRequest<'a> {
    /// The command.
    pub command: u8,
    /// Its attributes. They are wiped afterwards, as they may hold secrets.
    pub attributes: NlAttributes<'a>,
    /// The namespace of the caller's socket.
    pub namespace: Namespace,
}

/// Serves a family. Its methods may sleep, and any may run beside any other.
pub trait GenlHandler: Send + Sync + 'static {
    /// Carries a request out. `reply` is sent if this returns true.
    fn handle(&self, request: &GenlRequest<'_>, reply: &GenlMessage) -> Result<bool, GenlError>;

    /// Describes the first item whose key is above `after`, and returns that key.
    fn dump(
        &self,
        command: u8,
        namespace: &Namespace,
        after: u32,
        reply: &GenlMessage,
    ) -> Result<Option<u32>>;

    /// The room for a reply. Each batch of a dump has one, so that a reader needs no more room than
    /// the replies that it gets.
    const REPLY_LENGTH: u16;
}

/// A command of a family.
pub struct GenlCommand {
    /// Its number.
    pub number: u8,
    /// Whether it needs `CAP_NET_ADMIN` in the initial user namespace.
    pub needs_admin: bool,
    /// Whether it can be dumped. A dump takes no attributes.
    pub has_dump: bool,
    /// What its requests may contain.
    pub policy: NlaPolicy,
}

/// What a family is made of.
pub struct Description {
    /// Its name.
    pub name: &'static str,
    /// Its version.
    pub version: u8,
    /// The name of its multicast group.
    pub group: &'static str,
    /// Its commands, in ascending order.
    pub commands: KVec<GenlCommand>,
}

struct RawFamily(*const bindings::genl_family);

// SAFETY: A registered family can be used from any thread.
unsafe impl Send for RawFamily {}

/// Sends a family's events, and drops them while it is not registered.
///
/// # Invariants
///
/// The pointer is set only while its family is registered, and that has a multicast group.
#[pin_data]
pub struct Notifier {
    /// Guards the pointer, and keeps the family registered while an event is sent. Taken in task
    /// context.
    #[pin]
    family: Mutex<Option<RawFamily>>,
}

impl Notifier {
    /// A notifier without a family. May sleep.
    pub fn new() -> Result<Arc<Self>> {
        Arc::pin_init(pin_init!(Self { family <- new_mutex!(None) }), GFP_KERNEL)
    }

    /// Sends what `write` writes to the listeners in `namespace`, if there are any. May sleep, but
    /// does not reclaim memory: the event is lost instead.
    pub fn notify(
        &self,
        namespace: &Namespace,
        command: u8,
        write: impl FnOnce(&GenlMessage) -> Result,
    ) {
        let guard = self.family.lock();
        let Some(&RawFamily(family)) = guard.as_ref() else {
            return;
        };
        let envelope = Envelope {
            family,
            port: 0,
            sequence: 0,
            flags: 0,
            command,
        };
        // SAFETY: The family is registered while the lock is held, and the namespace is live. The
        // buffer is new, and each way out consumes it.
        unsafe {
            if !bindings::rs_genl_has_listeners(family, namespace.as_ptr()) {
                return;
            }
            let Some(skb) = NonNull::new(bindings::rs_genlmsg_new(EVENT_LENGTH, false)) else {
                return;
            };
            match envelope.append(skb, write) {
                Ok(()) => bindings::rs_genlmsg_multicast(family, namespace.as_ptr(), skb.as_ptr()),
                Err(_) => bindings::consume_skb(skb.as_ptr()),
            }
        }
    }
}

/// What the kernel points to. `raw` comes first, so that a callback can find the rest.
#[repr(C)]
struct FamilyData<H> {
    raw: Opaque<bindings::genl_family>,
    group: bindings::genl_multicast_group,
    operations: KVec<bindings::genl_split_ops>,
    _commands: KVec<GenlCommand>,
    handler: H,
}

/// A registered family. Dropping it waits for running requests, and so sleeps.
///
/// A dump that is half read points to the family, and holds only the module. So the family and its
/// handler are freed only if they are dropped while the module is going, and otherwise leaked.
///
/// # Invariants
///
/// `inner` came from a `KBox`, and is registered. Only the kernel changes it, and only in `raw`.
pub struct Family<H: GenlHandler> {
    inner: NonNull<FamilyData<H>>,
    notifier: Arc<Notifier>,
    module: &'static ThisModule,
}

// SAFETY: The family can be unregistered on any thread, and `H` is `Send`.
unsafe impl<H: GenlHandler> Send for Family<H> {}
// SAFETY: It has no methods that take `&self`.
unsafe impl<H: GenlHandler> Sync for Family<H> {}

fn name_of(text: &str) -> [c_char; bindings::GENL_NAMSIZ as usize] {
    let mut name = [0; bindings::GENL_NAMSIZ as usize];
    let [room @ .., _terminator] = &mut name;
    room.iter_mut()
        .zip(text.bytes())
        .for_each(|(to, from)| *to = from);
    name
}

impl<H: GenlHandler> Family<H> {
    /// Registers a family in all namespaces. May sleep.
    pub fn new(
        module: &'static ThisModule,
        description: Description,
        handler: H,
        notifier: Arc<Notifier>,
    ) -> Result<Self> {
        let mut operations =
            KVec::with_capacity(description.commands.len().saturating_mul(2), GFP_KERNEL)?;
        for command in &description.commands {
            let privilege = if command.needs_admin {
                bindings::GENL_ADMIN_PERM
            } else {
                0
            };
            let common = |kind: u32| bindings::genl_split_ops {
                cmd: command.number,
                flags: (kind | privilege) as u8,
                ..Default::default()
            };
            let mut operation = common(bindings::GENL_CMD_CAP_DO);
            operation.__bindgen_anon_1.__bindgen_anon_1.doit = Some(Self::handle);
            if let Some((policy, highest)) = command.policy.raw() {
                (operation.policy, operation.maxattr) = (policy, highest.into());
            }
            operations.push_within_capacity(operation)?;
            if command.has_dump {
                let mut operation = common(bindings::GENL_CMD_CAP_DUMP);
                operation.__bindgen_anon_1.__bindgen_anon_2.start = Some(Self::start_dump);
                operation.__bindgen_anon_1.__bindgen_anon_2.dumpit = Some(Self::dump);
                operations.push_within_capacity(operation)?;
            }
        }
        let mut family = bindings::genl_family {
            name: name_of(description.name),
            version: description.version.into(),
            module: module.as_ptr().cast(),
            split_ops: operations.as_ptr(),
            n_split_ops: operations.len().try_into()?,
            n_mcgrps: 1,
            ..Default::default()
        };
        family.set_netnsok(1);
        family.set_parallel_ops(1);
        let group = bindings::genl_multicast_group {
            name: name_of(description.group),
            flags: 0,
        };
        let inner = FamilyData {
            raw: Opaque::new(family),
            group,
            operations,
            _commands: description.commands,
            handler,
        };
        let inner = NonNull::from(KBox::leak(KBox::new(inner, GFP_KERNEL)?));
        let raw = inner.as_ptr().cast::<bindings::genl_family>();
        // SAFETY: `inner` is ours alone until it is registered, and stays where it is, as do the
        // operations and their policies. If the kernel refuses it, nothing refers to it.
        unsafe {
            (*raw).mcgrps = &raw const (*inner.as_ptr()).group;
            if let Err(error) = to_result(bindings::genl_register_family(raw)) {
                drop(KBox::from_raw(inner.as_ptr()));
                return Err(error);
            }
        }
        // INVARIANT: The family is registered until `drop` has cleared this.
        *notifier.family.lock() = Some(RawFamily(raw));
        Ok(Self {
            inner,
            notifier,
            module,
        })
    }

    /// # Safety
    ///
    /// `info` must be that of a callback of a `Family<H>`, which runs for all of `'a`.
    unsafe fn parts<'a>(
        info: *const bindings::genl_info,
        flags: c_int,
    ) -> (&'a H, Namespace, Envelope) {
        // SAFETY: By the caller's guarantee. The family is the first field of its `FamilyData`, and
        // the caller's socket holds its namespace.
        unsafe {
            let family = (*info).family;
            let envelope = Envelope {
                family,
                port: (*info).snd_portid,
                sequence: (*info).snd_seq,
                flags,
                command: (*(*info).genlhdr).cmd,
            };
            (
                &(*family.cast::<FamilyData<H>>()).handler,
                Namespace::new(bindings::rs_genl_info_net(info)),
                envelope,
            )
        }
    }

    /// # Safety
    ///
    /// For generic netlink only, as an operation of a `Family<H>`.
    unsafe extern "C" fn handle(
        _: *mut bindings::sk_buff,
        info: *mut bindings::genl_info,
    ) -> c_int {
        // SAFETY: By the caller's guarantee.
        let (handler, namespace, envelope) = unsafe { Self::parts(info, 0) };
        // SAFETY: The message is the kernel's own copy, and its length has been checked.
        let (payload, length) = unsafe {
            let header = (*info).nlhdr;
            (
                header.cast::<u8>().cast_mut().add(HEADERS),
                ((*header).nlmsg_len as usize).saturating_sub(HEADERS),
            )
        };
        let serve = || {
            // SAFETY: The payload does not change before `serve` has returned.
            let attributes = NlAttributes(unsafe { slice::from_raw_parts(payload, length) });
            let request = GenlRequest {
                command: envelope.command,
                attributes,
                namespace,
            };
            // SAFETY: The buffer is new, and each way out consumes it. The family is registered.
            unsafe {
                let skb = NonNull::new(bindings::rs_genlmsg_new(H::REPLY_LENGTH.into(), true))
                    .ok_or(ENOMEM)?;
                match envelope.append(skb, |reply| handler.handle(&request, reply)) {
                    Ok(true) => Ok(bindings::rs_genlmsg_reply(skb.as_ptr(), info)),
                    other => {
                        bindings::consume_skb(skb.as_ptr());
                        other.map(|_| 0)
                    }
                }
            }
        };
        let result: Result<c_int, GenlError> = serve();
        // SAFETY: No reference to the payload is left, and the kernel does not parse it again.
        unsafe { payload.write_bytes(0, length) };
        result.unwrap_or_else(|refusal| {
            // SAFETY: A request's acknowledgement is ours during the call. The text is terminated.
            unsafe {
                let ack = (*info).extack;
                if refusal.length > 0 && !ack.is_null() {
                    (*ack)._msg_buf = refusal.text;
                    (*ack)._msg = (&raw const (*ack)._msg_buf).cast();
                }
            }
            refusal.error.to_errno()
        })
    }

    /// # Safety
    ///
    /// For generic netlink only, as an operation of a `Family<H>`.
    unsafe extern "C" fn start_dump(callback: *mut bindings::netlink_callback) -> c_int {
        // SAFETY: The state of the dump is ours during the call.
        unsafe { (*callback).min_dump_alloc = H::REPLY_LENGTH.into() };
        0
    }

    /// # Safety
    ///
    /// For generic netlink only, as an operation of a `Family<H>`.
    unsafe extern "C" fn dump(
        skb: *mut bindings::sk_buff,
        callback: *mut bindings::netlink_callback,
    ) -> c_int {
        // SAFETY: By the caller's guarantee. The context starts out zeroed, and is ours to use.
        let ((handler, namespace, envelope), cursor) = unsafe {
            (
                Self::parts(
                    bindings::rs_genl_info_dump(callback),
                    bindings::NLM_F_MULTI as c_int,
                ),
                &mut (*callback).__bindgen_anon_1.args[0],
            )
        };
        let command = envelope.command;
        from_result(|| {
            let describe = |reply: &GenlMessage| match handler.dump(
                command,
                &namespace,
                *cursor as u32,
                reply,
            ) {
                Ok(key) => key.ok_or(None),
                Err(error) => Err(Some(error)),
            };
            // SAFETY: The buffer is linear and ours during the call, and the family is registered.
            match unsafe { envelope.append(NonNull::new(skb).ok_or(EINVAL)?, describe) } {
                Ok(key) => *cursor = key as c_long,
                Err(error) => return error.map_or(Ok(0), Err),
            }
            // Netlink sends the batch, and calls again.
            Ok(1)
        })
    }
}

impl<H: GenlHandler> Drop for Family<H> {
    fn drop(&mut self) {
        *self.notifier.family.lock() = None;
        // SAFETY: The family is registered, and unregistering it waits for running requests. A
        // module that is no longer live has no references, and so no dumps.
        unsafe {
            bindings::genl_unregister_family(self.inner.as_ptr().cast());
            if !bindings::rs_module_is_live(self.module.as_ptr().cast()) {
                drop(KBox::from_raw(self.inner.as_ptr()));
            }
        }
    }
}
