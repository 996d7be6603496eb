// SPDX-License-Identifier: GPL-2.0

//! This module implements the callbacks of `struct iscsi_transport`, and passes each to its
//! session.
//!
//! The class does not check that an object belongs to the transport that it calls, so each
//! callback does. It serialises those that come from netlink, and none of those can find a session
//! once its destruction has been asked for.

use super::{
    endpoints,
    lifetime::{self, SessionData},
    Attribute, Binding, ClassSession, IscsiTransport, SessionRequest,
};
use crate::{
    bindings,
    compat::{ENOSYS, ENOTCONN},
    net::TcpSocket,
    reclaim::without_io,
    scsi::driver_of,
};
use core::{ptr, slice};
use kernel::{
    error::from_result,
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{Acquire, Release},
};

type RawSession = *mut bindings::iscsi_cls_session;
type RawConnection = *mut bindings::iscsi_cls_conn;
type RawHost = *mut bindings::Scsi_Host;

pub(super) fn transport<T: IscsiTransport>(
    module: &'static ThisModule,
) -> bindings::iscsi_transport {
    let mut transport = bindings::iscsi_transport {
        owner: module.as_ptr().cast(),
        name: T::NAME.as_char_ptr().cast_mut(),
        // With a recovery capability, a node record could put iscsid into a mode that it lacks.
        caps: bindings::CAP_MULTI_R2T | bindings::CAP_HDRDGST | bindings::CAP_DATADGST,
        create_session: Some(create_session::<T>),
        destroy_session: Some(destroy_session::<T>),
        create_conn: Some(create_connection::<T>),
        destroy_conn: Some(destroy_connection::<T>),
        bind_conn: Some(bind::<T>),
        start_conn: Some(start::<T>),
        stop_conn: Some(stop::<T>),
        session_recovery_timedout: Some(recovery_timed_out::<T>),
        logout_flashnode_sid: Some(log_out_flash_session::<T>),
        send_pdu: Some(send_pdu::<T>),
        set_param: Some(set_on_connection::<T>),
        set_host_param: Some(set_on_host::<T>),
        get_session_param: Some(show_session::<T>),
        get_conn_param: Some(show_connection::<T>),
        get_host_param: Some(show_host::<T>),
        attr_is_visible: Some(is_visible),
        get_stats: Some(statistics::<T>),
        ..Default::default()
    };
    if T::CONNECT.is_some() {
        // Without a socket of its own, iscsiadm can discover only through us.
        transport.caps = bindings::CAP_MULTI_R2T | bindings::CAP_TEXT_NEGO;
        transport.ep_connect = Some(endpoints::connect::<T>);
        transport.ep_poll = Some(endpoints::poll::<T>);
        transport.ep_disconnect = Some(endpoints::disconnect::<T>);
        transport.unbind_conn = Some(unbind::<T>);
        transport.get_ep_param = Some(show_endpoint::<T>);
    }
    transport
}

/// # Safety
///
/// `session` must be registered, or being removed, for all of `'a`.
unsafe fn of_session<'a, T: IscsiTransport>(session: RawSession) -> Result<&'a SessionData<T>> {
    // SAFETY: A session of our transport has an entry until it has been removed.
    unsafe {
        if (*session).transport != T::STORAGE.get().transport() {
            return Err(EINVAL);
        }
        let entry = &*(*session).dd_data.cast::<SessionData<T>>();
        entry
            .is_complete
            .load(Acquire)
            .then_some(entry)
            .ok_or(ENOTCONN)
    }
}

/// # Safety
///
/// `connection` must be registered, or being removed, for all of `'a`.
unsafe fn of_connection<'a, T: IscsiTransport>(
    connection: RawConnection,
) -> Result<&'a SessionData<T>> {
    // SAFETY: A session is not removed before its connection.
    unsafe { of_session(bindings::rs_iscsi_conn_to_session(connection)) }
}

/// # Safety
///
/// `host` must be live.
unsafe fn on_host<T: IscsiTransport>(
    host: RawHost,
    action: impl FnOnce(&T::Session) -> Result<c_int>,
) -> c_int {
    // SAFETY: A host with our template was made by `ScsiHost::<T::Session>::new`.
    let bound = unsafe {
        ((*host).hostt == T::STORAGE.get().host_template()).then(|| driver_of::<T::Session>(host))
    };
    from_result(|| action(&bound.ok_or(EINVAL)?.ok_or(ENOTCONN)?.driver))
}

/// # Safety
///
/// For the class only, as are all callbacks below.
unsafe extern "C" fn create_session<T: IscsiTransport>(
    endpoint: *mut bindings::iscsi_endpoint,
    cmds_max: u16,
    queue_depth: u16,
    initial_cmd_sn: u32,
) -> RawSession {
    if !endpoint.is_null() && T::CONNECT.is_none() {
        return ptr::null_mut();
    }
    let request = SessionRequest {
        cmds_max,
        queue_depth,
        initial_cmd_sn,
    };
    let create = |limits| {
        let make = |shared: &_, commands, class| T::create(shared, &request, commands, class);
        // SAFETY: The class calls only a registered transport. No other netlink callback runs, so
        // the new session and its entry stay.
        unsafe {
            let session = lifetime::create_session::<T>(&limits, make)?;
            let entry = &*(*session).dd_data.cast::<SessionData<T>>();
            entry.is_complete.store(true, Release);
            Ok(session)
        }
    };
    let storage = T::STORAGE.get();
    // SAFETY: The class calls only a registered transport, and unregistering waits for this call.
    T::host_limits(unsafe { &storage.common().shared }, &request)
        .and_then(create)
        .unwrap_or(ptr::null_mut())
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn destroy_session<T: IscsiTransport>(session: RawSession) {
    // SAFETY: The class passes a registered session, which nobody else is destroying. Its own check
    // for a connection may date from before the session was complete.
    unsafe {
        if of_session::<T>(session).is_ok_and(|entry| entry.class.connection.lock().is_none()) {
            lifetime::destroy_session::<T>(session);
        }
    }
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn create_connection<T: IscsiTransport>(
    session: RawSession,
    id: u32,
) -> RawConnection {
    // SAFETY: The session is registered, and no other netlink callback runs.
    let Ok(entry) = (unsafe { of_session::<T>(session) }) else {
        return ptr::null_mut();
    };
    if id != 0 || entry.class.connection.lock().is_some() {
        return ptr::null_mut();
    }
    // SAFETY: By the above.
    unsafe { lifetime::add_connection(session, entry) }.unwrap_or(ptr::null_mut())
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn destroy_connection<T: IscsiTransport>(connection: RawConnection) {
    // SAFETY: The connection is registered, and its session stays so during this call.
    let Ok(entry) = (unsafe { of_connection::<T>(connection) }) else {
        return;
    };
    // iscsid does not stop a connection that is not logged in.
    entry.driver.stop(false);
    *entry.class.connection.lock() = None;
    // SAFETY: Nothing can report an error any more, so the work item stays idle, and once its sysfs
    // files are gone, nothing else uses the connection. The reference from
    // `create_connection` is ours to drop.
    unsafe {
        bindings::cancel_work_sync(&raw mut (*connection).cleanup_work);
        bindings::iscsi_remove_conn(connection);
        endpoints::part_from::<T>(entry, connection);
        bindings::iscsi_put_conn(connection);
    }
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn bind<T: IscsiTransport>(
    _: RawSession,
    connection: RawConnection,
    handle: u64,
    _is_leading: c_int,
) -> c_int {
    // SAFETY: The connection is registered.
    let entry = unsafe { of_connection::<T>(connection) };
    let bind = || match T::CONNECT {
        None => entry?
            .driver
            .bind(Binding::Socket(TcpSocket::from_fd(handle)?)),
        // SAFETY: This is the class's bind, for the connection of this entry.
        Some(_) => unsafe { endpoints::bind(entry?, connection, handle) },
    };
    from_result(|| without_io(bind).map(|()| 0))
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn unbind<T: IscsiTransport>(connection: RawConnection, _is_active: bool) {
    // SAFETY: The connection is registered, or `destroy_connection` is waiting for this call.
    if let Ok(entry) = unsafe { of_connection::<T>(connection) } {
        entry.driver.unbind();
    }
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn show_endpoint<T: IscsiTransport>(
    endpoint: *mut bindings::iscsi_endpoint,
    number: bindings::iscsi_param,
    page: *mut c_char,
) -> c_int {
    // SAFETY: The class calls this from a file of the connection that the endpoint is bound to.
    unsafe { show_connection::<T>((*endpoint).conn, number, page) }
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn start<T: IscsiTransport>(connection: RawConnection) -> c_int {
    // SAFETY: The connection is registered.
    let entry = unsafe { of_connection::<T>(connection) };
    from_result(|| without_io(|| entry?.driver.start()).map(|()| 0))
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn stop<T: IscsiTransport>(connection: RawConnection, flag: c_int) {
    // SAFETY: The connection is registered, or `destroy_connection` is waiting for this call.
    if let Ok(entry) = unsafe { of_connection::<T>(connection) } {
        entry
            .driver
            .stop(flag as u32 == bindings::STOP_CONN_RECOVER);
    }
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn log_out_flash_session<T: IscsiTransport>(session: RawSession) -> c_int {
    // SAFETY: The session is registered, and no other netlink callback runs.
    let entry = unsafe { of_session::<T>(session) };
    from_result(|| entry?.driver.log_out_flash_session().map(|()| 0))
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn recovery_timed_out<T: IscsiTransport>(session: RawSession) {
    // SAFETY: Removing the session waits for the work item that calls this.
    if let Ok(entry) = unsafe { of_session::<T>(session) } {
        entry.driver.recovery_timed_out();
    }
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn send_pdu<T: IscsiTransport>(
    connection: RawConnection,
    header: *mut bindings::iscsi_hdr,
    data: *mut c_char,
    length: u32,
) -> c_int {
    // The class has checked that both parts lie in the message, but not the header's size.
    if data.addr().wrapping_sub(header.addr()) < 48 {
        return EINVAL.to_errno();
    }
    // SAFETY: The connection is registered, and the message is the kernel's own during the call.
    let (entry, header, data) = unsafe {
        (
            of_connection::<T>(connection),
            &*header.cast::<[u8; 48]>(),
            slice::from_raw_parts(data, length as usize),
        )
    };
    from_result(|| entry?.driver.send_pdu(header, data).map(|()| 0))
}

/// # Safety
///
/// `text` must be valid for reads of `length` bytes.
unsafe fn set<T: IscsiTransport>(
    driver: &T::Session,
    attribute: Option<Attribute>,
    text: *mut c_char,
    length: c_int,
) -> Result<c_int> {
    // SAFETY: By the caller's guarantee.
    let text = unsafe { slice::from_raw_parts(text, usize::try_from(length)?) };
    let value = text.split(|&byte| byte == 0).next().unwrap_or_default();
    without_io(|| driver.set(attribute.ok_or(ENOSYS)?, value)).map(|()| 0)
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn set_on_connection<T: IscsiTransport>(
    connection: RawConnection,
    number: bindings::iscsi_param,
    text: *mut c_char,
    length: c_int,
) -> c_int {
    // SAFETY: The connection is registered, and the class has checked `length` against the message.
    from_result(|| unsafe {
        set::<T>(
            &of_connection::<T>(connection)?.driver,
            Attribute::of_session(number),
            text,
            length,
        )
    })
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn set_on_host<T: IscsiTransport>(
    host: RawHost,
    number: bindings::iscsi_host_param,
    text: *mut c_char,
    length: c_int,
) -> c_int {
    // SAFETY: The class holds the host, and has checked `length` against the message.
    unsafe {
        on_host::<T>(host, |driver| {
            set::<T>(driver, Attribute::of_host(number), text, length)
        })
    }
}

/// # Safety
///
/// `page` must be the buffer of a sysfs `show` callback.
unsafe fn show<T: IscsiTransport>(
    driver: &T::Session,
    attribute: Option<Attribute>,
    page: *mut c_char,
) -> Result<c_int> {
    // SAFETY: sysfs lends a zeroed page, whose last byte must stay zero.
    let page = unsafe { slice::from_raw_parts_mut(page, PAGE_SIZE - 1) };
    Ok(driver.show(attribute.ok_or(ENOSYS)?, page)?.min(page.len()) as c_int)
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn show_session<T: IscsiTransport>(
    session: RawSession,
    number: bindings::iscsi_param,
    page: *mut c_char,
) -> c_int {
    // SAFETY: Removing the session waits for its sysfs files.
    from_result(|| unsafe {
        show::<T>(
            &of_session::<T>(session)?.driver,
            Attribute::of_session(number),
            page,
        )
    })
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn show_connection<T: IscsiTransport>(
    connection: RawConnection,
    number: bindings::iscsi_param,
    page: *mut c_char,
) -> c_int {
    // SAFETY: Removing the connection waits for its sysfs files.
    from_result(|| unsafe {
        show::<T>(
            &of_connection::<T>(connection)?.driver,
            Attribute::of_session(number),
            page,
        )
    })
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn show_host<T: IscsiTransport>(
    host: RawHost,
    number: bindings::iscsi_host_param,
    page: *mut c_char,
) -> c_int {
    // SAFETY: A sysfs file keeps its host alive.
    unsafe {
        on_host::<T>(host, |driver| {
            show::<T>(driver, Attribute::of_host(number), page)
        })
    }
}

extern "C" fn is_visible(kind: c_int, number: c_int) -> bindings::umode_t {
    let attribute = match kind as u32 {
        bindings::ISCSI_PARAM => Attribute::of_session(bindings::iscsi_param(number as u32)),
        bindings::ISCSI_HOST_PARAM => Attribute::of_host(bindings::iscsi_host_param(number as u32)),
        _ => None,
    };
    // The class itself keeps the CHAP files from readers without CAP_SYS_ADMIN.
    if attribute.is_some() {
        0o444
    } else {
        0
    }
}

/// # Safety
///
/// For the class only.
unsafe extern "C" fn statistics<T: IscsiTransport>(
    connection: RawConnection,
    out: *mut bindings::iscsi_stats,
) {
    // SAFETY: The connection is registered.
    let Ok(entry) = (unsafe { of_connection::<T>(connection) }) else {
        return;
    };
    let mut count = 0;
    let standard = entry.driver.statistics(&mut |name, value| {
        if count < bindings::ISCSI_STATS_CUSTOM_MAX {
            let mut custom = bindings::iscsi_stats_custom {
                value,
                ..Default::default()
            };
            custom
                .desc
                .iter_mut()
                .take(63)
                .zip(name.bytes())
                .for_each(|(to, from)| *to = from);
            // SAFETY: The class has made room for that many, in a message that is only 4-aligned.
            unsafe {
                (&raw mut (*out).custom)
                    .cast::<bindings::iscsi_stats_custom>()
                    .add(count as usize)
                    .write_unaligned(custom)
            };
            count = count.wrapping_add(1);
        }
    });
    let [noptx_pdus, scsicmd_pdus, tmfcmd_pdus, login_pdus, text_pdus, dataout_pdus, logout_pdus, snack_pdus] =
        standard.pdus_sent.map(|count| count as u32);
    let [noprx_pdus, scsirsp_pdus, tmfrsp_pdus, textrsp_pdus, datain_pdus, logoutrsp_pdus, r2t_pdus, async_pdus, rjt_pdus] =
        standard.pdus_received.map(|count| count as u32);
    let stats = bindings::iscsi_stats {
        txdata_octets: standard.bytes_sent,
        rxdata_octets: standard.bytes_received,
        noptx_pdus,
        scsicmd_pdus,
        tmfcmd_pdus,
        login_pdus,
        text_pdus,
        dataout_pdus,
        logout_pdus,
        snack_pdus,
        noprx_pdus,
        scsirsp_pdus,
        tmfrsp_pdus,
        textrsp_pdus,
        datain_pdus,
        logoutrsp_pdus,
        r2t_pdus,
        async_pdus,
        rjt_pdus,
        digest_err: standard.digest_errors as u32,
        timeout_err: standard.timeouts as u32,
        custom_length: count,
        ..Default::default()
    };
    // SAFETY: `out` is valid for writes, and the custom counters lie past the end of this type.
    unsafe { out.write_unaligned(stats) };
}
