/* SPDX-License-Identifier: GPL-2.0 */
/*
 * Included before the file in which LIO makes its portal groups' locks, to hide them from lockdep.
 * Its Time2Retain timer takes one in an order that lockdep reports, whenever a session is quickly
 * reinstated. Lockdep stops after its first report, and our own locks would then go unchecked.
 */
#include <linux/spinlock.h>

#ifdef CONFIG_PREEMPT_RT
#define init_unchecked(spinlock, name) __spin_lock_init(spinlock, name, &__lockdep_no_validate__, false)
#else
#define init_unchecked(spinlock, name) \
	__raw_spin_lock_init(spinlock_check(spinlock), name, &__lockdep_no_validate__, LD_WAIT_CONFIG)
#endif

/* A subclass of their own, because the devices' mutexes have this key too, and they can sleep. */
#undef spin_lock_init
#define spin_lock_init(spinlock)						\
	do {									\
		init_unchecked(spinlock, #spinlock);				\
		lockdep_set_subclass(spinlock, MAX_LOCKDEP_SUBCLASSES - 1);	\
	} while (0)
