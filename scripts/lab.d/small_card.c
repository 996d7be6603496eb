// SPDX-License-Identifier: GPL-2.0

/*
 * For the selftests. While this module is loaded, soft RoCE has the limits and habits of several
 * real cards: the keys of cxgb4, the messages of an X722, the inline data of mlx4, and the
 * completion queues of bnxt_re.
 */

#include <linux/kprobes.h>
#include <linux/module.h>
#include <rdma/ib_verbs.h>

#define PAGES_PER_KEY		128
#define PIECES_PER_MESSAGE	3

static struct ib_device_ops real;

static struct ib_mr *alloc_mr(struct ib_pd *pd, enum ib_mr_type type, u32 pages)
{
	return pages > PAGES_PER_KEY ? ERR_PTR(-EINVAL) : real.alloc_mr(pd, type, pages);
}

static int create_qp(struct ib_qp *qp, struct ib_qp_init_attr *wanted, struct ib_udata *udata)
{
	int error;

	if (wanted->cap.max_send_sge > PIECES_PER_MESSAGE)
		return -EINVAL;
	error = real.create_qp(qp, wanted, udata);
	wanted->cap.max_inline_data = 0;
	return error;
}

static int post_send(struct ib_qp *qp, const struct ib_send_wr *first,
		     const struct ib_send_wr **bad)
{
	const struct ib_send_wr *request;

	for (request = first; request; request = request->next) {
		if (request->num_sge > PIECES_PER_MESSAGE || request->send_flags & IB_SEND_INLINE) {
			*bad = first;
			return -EINVAL;
		}
	}
	return real.post_send(qp, first, bad);
}

/* A queue that has an entry to report is not armed. */
static int req_notify_cq(struct ib_cq *cq, enum ib_cq_notify_flags flags)
{
	if (flags & IB_CQ_REPORT_MISSED_EVENTS && real.peek_cq(cq, 1) > 0)
		return 1;
	return real.req_notify_cq(cq, flags);
}

static int add_device(struct ib_device *device)
{
	if (device->ops.driver_id != RDMA_DRIVER_RXE)
		return -EOPNOTSUPP;
	real = device->ops;
	device->attrs.max_fast_reg_page_list_len = PAGES_PER_KEY;
	device->attrs.max_send_sge = PIECES_PER_MESSAGE;
	device->ops.alloc_mr = alloc_mr;
	device->ops.create_qp = create_qp;
	device->ops.post_send = post_send;
	device->ops.req_notify_cq = req_notify_cq;
	return 0;
}

static void remove_device(struct ib_device *device, void *data)
{
	device->ops.alloc_mr = real.alloc_mr;
	device->ops.create_qp = real.create_qp;
	device->ops.post_send = real.post_send;
	device->ops.req_notify_cq = real.req_notify_cq;
}

static struct ib_client client = {
	.name = "small_card",
	.add = add_device,
	.remove = remove_device,
};

static unsigned int refuse_every, refusals;
module_param(refusals, uint, 0444);
MODULE_PARM_DESC(refusals, "How many mappings have failed");

/* A soft device maps nothing, so its mapping can be called a failure after the fact. */
static int refuse_mapping(struct kretprobe_instance *instance, struct pt_regs *registers)
{
	static atomic_t count;
	unsigned int period = READ_ONCE(refuse_every);

	if (period && atomic_inc_return(&count) % period == 0) {
		regs_set_return_value(registers, 0);
		WRITE_ONCE(refusals, READ_ONCE(refusals) + 1);
	}
	return 0;
}

static struct kretprobe mapping = {
	.kp.symbol_name = "ib_dma_virt_map_sg",
	.handler = refuse_mapping,
};

#ifdef CONFIG_KRETPROBES
module_param(refuse_every, uint, 0644);
MODULE_PARM_DESC(refuse_every, "Let one in this many DMA mappings fail");
#endif

static int __init small_card_init(void)
{
	int error = ib_register_client(&client);

	if (error || !IS_ENABLED(CONFIG_KRETPROBES))
		return error;
	error = register_kretprobe(&mapping);
	if (error)
		ib_unregister_client(&client);
	return error;
}

static void __exit small_card_exit(void)
{
	unregister_kretprobe(&mapping);
	ib_unregister_client(&client);
}

module_init(small_card_init);
module_exit(small_card_exit);
MODULE_DESCRIPTION("Gives soft RoCE the limits of real RDMA cards");
MODULE_LICENSE("GPL");
