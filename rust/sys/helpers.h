/* SPDX-License-Identifier: GPL-2.0 */
/* The input of bindgen: kernel headers, and callable forms of their macros and inline functions. */

#include <linux/blkdev.h>
#include <linux/crc32.h>
#include <linux/delay.h>
#include <linux/file.h>
#include <linux/in6.h>
#include <linux/module.h>
#include <linux/sched/mm.h>
#include <linux/workqueue.h>
#include <net/tcp.h>
#include <scsi/scsi_cmnd.h>
#include <scsi/scsi_device.h>
#include <scsi/scsi_host.h>
#include <scsi/scsi_transport_iscsi.h>

static const gfp_t RS_GFP_SOCKET = GFP_ATOMIC | __GFP_MEMALLOC;
static const gfp_t RS_GFP_NOWARN = __GFP_NOWARN;
static const blk_features_t RS_BLK_FEAT_STABLE_WRITES = BLK_FEAT_STABLE_WRITES;
static const unsigned int RS_HZ = HZ;

void rs_spin_lock_bh(spinlock_t *lock);
int rs_spin_trylock_bh(spinlock_t *lock);
void rs_spin_unlock_bh(spinlock_t *lock);

u64 rs_get_jiffies_64(void);
void rs_synchronize_rcu_tasks(void);
unsigned int rs_memalloc_noio_save(void);
void rs_memalloc_noio_restore(unsigned int flags);
unsigned int rs_memalloc_noreclaim_save(void);
void rs_memalloc_noreclaim_restore(unsigned int flags);

struct workqueue_struct *rs_alloc_workqueue(const char *name, unsigned int flags);
void rs_init_delayed_work(struct delayed_work *work, work_func_t run, bool in_softirq);

void rs_get_page(struct page *page);
void rs_put_page(struct page *page);
void *rs_page_address(const struct page *page);
bool rs_sendpage_ok(struct page *page);
struct page *rs_sg_page(struct scatterlist *entry);
struct scatterlist *rs_sg_next(struct scatterlist *entry);

int rs_scsi_cmd_tag(struct scsi_cmnd *cmd);
struct iscsi_cls_session *rs_iscsi_conn_to_session(struct iscsi_cls_conn *conn);

bool rs_sk_is_plain_tcp(const struct sock *sk);
bool rs_sk_stream_memory_free(const struct sock *sk);
void rs_lock_sock(struct sock *sk);
bool rs_bh_lock_unowned_sock(struct sock *sk);
void rs_bh_unlock_sock(struct sock *sk);
void rs_lock_callbacks(struct sock *sk);
void rs_unlock_callbacks(struct sock *sk);

void rs_trace_pdu(u32 sid, bool outbound, const u8 *header);
void rs_trace_recovery(u32 sid, const u8 *step, size_t length, u32 itt, u32 number);
void rs_trace_state(u32 sid, const u8 *state, size_t length);
