/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Included before siw's files. Its socket callbacks take the callback lock for reading, at times
 * with softirqs enabled, and LIO's take it for writing in softirqs. They never share a socket, but
 * lockdep has one class for all sockets, and stops after its first report.
 */
#include <linux/spinlock.h>

#undef read_lock
#undef read_unlock
#define read_lock(lock) read_lock_bh(lock)
#define read_unlock(lock) read_unlock_bh(lock)
