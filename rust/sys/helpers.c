// SPDX-License-Identifier: GPL-2.0

#include "helpers.h"

/* bindgen reads the headers with clang. The kernel's compiler must agree with it. */
#include "layout_generated.h"

#define CREATE_TRACE_POINTS
#include "tracepoints.h"

void rs_spin_lock_bh(spinlock_t *lock)
{
	spin_lock_bh(lock);
}

int rs_spin_trylock_bh(spinlock_t *lock)
{
	return spin_trylock_bh(lock);
}

void rs_spin_unlock_bh(spinlock_t *lock)
{
	spin_unlock_bh(lock);
}

u64 rs_get_jiffies_64(void)
{
	return get_jiffies_64();
}

void rs_synchronize_rcu_tasks(void)
{
	synchronize_rcu_tasks();
}

unsigned int rs_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

void rs_memalloc_noio_restore(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

unsigned int rs_memalloc_noreclaim_save(void)
{
	return memalloc_noreclaim_save();
}

void rs_memalloc_noreclaim_restore(unsigned int flags)
{
	memalloc_noreclaim_restore(flags);
}

struct workqueue_struct *rs_alloc_workqueue(const char *name, unsigned int flags)
{
	return alloc_workqueue("%s", flags, 0, name);
}

void rs_init_delayed_work(struct delayed_work *work, work_func_t run, bool in_softirq)
{
	/* Each use of the macro is a lockdep class, and a class belongs to one context. */
	if (in_softirq)
		INIT_DELAYED_WORK(work, run);
	else
		INIT_DELAYED_WORK(work, run);
}

void rs_get_page(struct page *page)
{
	get_page(page);
}

void rs_put_page(struct page *page)
{
	put_page(page);
}

void *rs_page_address(const struct page *page)
{
	return page_address(page);
}

bool rs_sendpage_ok(struct page *page)
{
	return sendpage_ok(page);
}

struct page *rs_sg_page(struct scatterlist *entry)
{
	return sg_page(entry);
}

struct scatterlist *rs_sg_next(struct scatterlist *entry)
{
	return sg_next(entry);
}

int rs_scsi_cmd_tag(struct scsi_cmnd *cmd)
{
	return scsi_cmd_to_rq(cmd)->tag;
}

struct iscsi_cls_session *rs_iscsi_conn_to_session(struct iscsi_cls_conn *conn)
{
	return iscsi_conn_to_session(conn);
}

bool rs_sk_is_plain_tcp(const struct sock *sk)
{
	return sk_is_tcp(sk) && !inet_csk_has_ulp(sk);
}

bool rs_sk_stream_memory_free(const struct sock *sk)
{
	return sk_stream_memory_free(sk);
}

void rs_lock_sock(struct sock *sk)
{
	lock_sock(sk);
}

bool rs_bh_lock_unowned_sock(struct sock *sk)
{
	local_bh_disable();
	bh_lock_sock(sk);
	if (!sock_owned_by_user(sk))
		return true;
	rs_bh_unlock_sock(sk);
	return false;
}

void rs_bh_unlock_sock(struct sock *sk)
{
	bh_unlock_sock(sk);
	local_bh_enable();
}

void rs_lock_callbacks(struct sock *sk)
{
	write_lock_bh(&sk->sk_callback_lock);
}

void rs_unlock_callbacks(struct sock *sk)
{
	write_unlock_bh(&sk->sk_callback_lock);
}

void rs_trace_pdu(u32 sid, bool outbound, const u8 *header)
{
	trace_iscsi_rs_pdu(sid, outbound, header);
}

void rs_trace_recovery(u32 sid, const u8 *step, size_t length, u32 itt, u32 number)
{
	trace_iscsi_rs_recovery(sid, step, length, itt, number);
}

void rs_trace_state(u32 sid, const u8 *state, size_t length)
{
	trace_iscsi_rs_state(sid, state, length);
}
