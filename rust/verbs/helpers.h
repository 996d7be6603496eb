/* SPDX-License-Identifier: GPL-2.0 */
/* The input of bindgen: the RDMA headers, and callable forms of their macros and inline functions. */

#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

struct rdma_cm_id *rs_rdma_create_id(struct net *net, rdma_cm_event_handler handler, void *context);
void *rs_rdma_context(struct rdma_cm_id *id);
struct ib_device *rs_rdma_get_device(struct rdma_cm_id *id);
struct ib_qp *rs_rdma_qp(struct rdma_cm_id *id);
const void *rs_rdma_address(struct rdma_cm_id *id, bool local);
const struct ib_device_attr *rs_ib_limits(struct ib_device *device);
size_t rs_ib_max_mapping(struct ib_device *device);
bool rs_ib_is_iwarp(struct ib_device *device);
struct ib_pd *rs_ib_alloc_pd(struct ib_device *device);
void rs_ib_dealloc_pd(struct ib_pd *pd);
u32 rs_ib_local_key(struct ib_pd *pd);
struct ib_cq *rs_ib_create_cq(struct ib_device *device, ib_comp_handler completed,
			      void (*event)(struct ib_event *, void *), void *context,
			      u32 entries);
void rs_ib_destroy_cq(struct ib_cq *cq);
int rs_ib_poll_cq(struct ib_cq *cq, int room, struct ib_wc *completions);
int rs_ib_arm_cq(struct ib_cq *cq);
void rs_ib_destroy_qp(struct ib_qp *qp);
int rs_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *first);
int rs_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *first);
void rs_ib_dereg_mr(struct ib_mr *mr);
u32 rs_ib_next_key(struct ib_mr *mr);
u64 rs_ib_mr_address(struct ib_mr *mr);
u64 rs_ib_mr_length(struct ib_mr *mr);
bool rs_ib_map(struct ib_device *device, void *start, size_t length,
	       enum dma_data_direction direction, u64 *address);
void rs_ib_unmap(struct ib_device *device, u64 address, size_t length,
		 enum dma_data_direction direction);
void rs_ib_sync(struct ib_device *device, u64 address, size_t length,
		enum dma_data_direction direction, bool for_cpu);
int rs_ib_map_sg(struct ib_device *device, struct scatterlist *list, int entries,
		 enum dma_data_direction direction);
void rs_ib_unmap_sg(struct ib_device *device, struct scatterlist *list, int entries,
		    enum dma_data_direction direction);
struct scatterlist *rs_sg_dma_step(struct scatterlist *entry, u64 *address, u32 *length);
