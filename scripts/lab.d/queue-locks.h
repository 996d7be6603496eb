/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Included before the file of blk_queue_enter(), which tells lockdep that it could have waited for a
 * frozen queue even when it was told not to. dm-multipath enters its paths like that, so writeback
 * through it would be reported as a deadlock with the removal of a path.
 */
#include <linux/blk-mq.h>

/* For the file's other functions. That one has a parameter of this name. */
static const blk_mq_req_flags_t flags;

#undef rwsem_acquire_read
#define rwsem_acquire_read(map, subclass, is_try, ip) \
	lock_acquire_shared(map, subclass, (is_try) || (flags & BLK_MQ_REQ_NOWAIT), NULL, ip)
