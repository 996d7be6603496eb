/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Included before the file in which LIO makes its portal groups' locks, to hide them from lockdep.
 * Its Time2Retain timer takes one in an order that lockdep reports, whenever a session is quickly
 * reinstated. Lockdep stops after its first report, and our own locks would then go unchecked.
 */
#include <linux/spinlock.h>

/* A subclass of their own, because the devices' mutexes have this key too, and they can sleep. */
#undef spin_lock_init
#define spin_lock_init(lock)								\
	do {										\
		__raw_spin_lock_init(spinlock_check(lock), #lock,			\
				     &__lockdep_no_validate__, LD_WAIT_CONFIG);		\
		lockdep_set_subclass(lock, MAX_LOCKDEP_SUBCLASSES - 1);			\
	} while (0)
