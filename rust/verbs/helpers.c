// SPDX-License-Identifier: GPL-2.0

#include "helpers.h"

/* bindgen reads the headers with clang. The kernel's compiler must agree with it. */
#include "layout_generated.h"

struct rdma_cm_id *rs_rdma_create_id(struct net *net, rdma_cm_event_handler handler, void *context)
{
	return rdma_create_id(net, handler, context, RDMA_PS_TCP, IB_QPT_RC);
}

void *rs_rdma_context(struct rdma_cm_id *id)
{
	return id->context;
}

struct ib_device *rs_rdma_get_device(struct rdma_cm_id *id)
{
	return ib_device_try_get(id->device) ? id->device : NULL;
}

struct ib_qp *rs_rdma_qp(struct rdma_cm_id *id)
{
	return id->qp;
}

const void *rs_rdma_address(struct rdma_cm_id *id, bool local)
{
	return local ? &id->route.addr.src_addr : &id->route.addr.dst_addr;
}

const struct ib_device_attr *rs_ib_limits(struct ib_device *device)
{
	return &device->attrs;
}

size_t rs_ib_max_mapping(struct ib_device *device)
{
	return ib_uses_virt_dma(device) ? SIZE_MAX : dma_max_mapping_size(device->dma_device);
}

bool rs_ib_is_iwarp(struct ib_device *device)
{
	return device->node_type == RDMA_NODE_RNIC;
}

struct ib_pd *rs_ib_alloc_pd(struct ib_device *device)
{
	return ib_alloc_pd(device, 0);
}

void rs_ib_dealloc_pd(struct ib_pd *pd)
{
	ib_dealloc_pd(pd);
}

u32 rs_ib_local_key(struct ib_pd *pd)
{
	return pd->local_dma_lkey;
}

struct ib_cq *rs_ib_create_cq(struct ib_device *device, ib_comp_handler completed,
			      void (*event)(struct ib_event *, void *), void *context,
			      u32 entries)
{
	static atomic_t turn;
	u32 vectors = clamp_t(u32, device->num_comp_vectors, 1, num_online_cpus());
	struct ib_cq_init_attr wanted = {
		.cqe = entries,
		/* A connection makes two, one after the other. */
		.comp_vector = (u32)atomic_fetch_inc(&turn) / 2 % vectors,
	};

	return ib_create_cq(device, completed, event, context, &wanted);
}

void rs_ib_destroy_cq(struct ib_cq *cq)
{
	ib_destroy_cq(cq);
}

int rs_ib_poll_cq(struct ib_cq *cq, int room, struct ib_wc *completions)
{
	return ib_poll_cq(cq, room, completions);
}

/* Asked to report missed events, bnxt_re leaves a queue unarmed if that has an entry. */
int rs_ib_arm_cq(struct ib_cq *cq)
{
	return ib_req_notify_cq(cq, IB_CQ_NEXT_COMP);
}

void rs_ib_destroy_qp(struct ib_qp *qp)
{
	ib_destroy_qp(qp);
}

int rs_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *first)
{
	return ib_post_send(qp, first, NULL);
}

int rs_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *first)
{
	return ib_post_recv(qp, first, NULL);
}

void rs_ib_dereg_mr(struct ib_mr *mr)
{
	ib_dereg_mr(mr);
}

u32 rs_ib_next_key(struct ib_mr *mr)
{
	ib_update_fast_reg_key(mr, ib_inc_rkey(mr->rkey));
	return mr->rkey;
}

u64 rs_ib_mr_address(struct ib_mr *mr)
{
	return mr->iova;
}

u64 rs_ib_mr_length(struct ib_mr *mr)
{
	return mr->length;
}

bool rs_ib_map(struct ib_device *device, void *start, size_t length,
	       enum dma_data_direction direction, u64 *address)
{
	*address = ib_dma_map_single(device, start, length, direction);
	return !ib_dma_mapping_error(device, *address);
}

void rs_ib_unmap(struct ib_device *device, u64 address, size_t length,
		 enum dma_data_direction direction)
{
	ib_dma_unmap_single(device, address, length, direction);
}

void rs_ib_sync(struct ib_device *device, u64 address, size_t length,
		enum dma_data_direction direction, bool for_cpu)
{
	if (for_cpu)
		ib_dma_sync_single_for_cpu(device, address, length, direction);
	else
		ib_dma_sync_single_for_device(device, address, length, direction);
}

int rs_ib_map_sg(struct ib_device *device, struct scatterlist *list, int entries,
		 enum dma_data_direction direction)
{
	return ib_dma_map_sg(device, list, entries, direction);
}

void rs_ib_unmap_sg(struct ib_device *device, struct scatterlist *list, int entries,
		    enum dma_data_direction direction)
{
	ib_dma_unmap_sg(device, list, entries, direction);
}

struct scatterlist *rs_sg_dma_step(struct scatterlist *entry, u64 *address, u32 *length)
{
	*address = sg_dma_address(entry);
	*length = sg_dma_len(entry);
	return sg_next(entry);
}
