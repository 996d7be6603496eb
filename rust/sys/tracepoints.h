/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM iscsi_rs

#if !defined(_ISCSI_RS_TRACEPOINTS_H) || defined(TRACE_HEADER_MULTI_READ)
#define _ISCSI_RS_TRACEPOINTS_H

#include <linux/tracepoint.h>
#include <linux/unaligned.h>

/* Headers only: data segments hold users' data and CHAP exchanges. */
TRACE_EVENT(iscsi_rs_pdu,
	TP_PROTO(u32 sid, bool outbound, const u8 *header),
	TP_ARGS(sid, outbound, header),
	TP_STRUCT__entry(
		__field(u32, sid)
		__field(bool, outbound)
		__field(u8, opcode)
		__field(u32, itt)
		__field(u32, length)
		__array(u8, header, 48)
	),
	TP_fast_assign(
		__entry->sid = sid;
		__entry->outbound = outbound;
		__entry->opcode = header[0] & 0x3f;
		__entry->itt = get_unaligned_be32(header + 16);
		__entry->length = get_unaligned_be24(header + 5);
		memcpy(__entry->header, header, 48);
	),
	TP_printk("session%u %s opcode=0x%02x itt=0x%08x length=%u header=%s",
		  __entry->sid, __entry->outbound ? "out" : "in", __entry->opcode,
		  __entry->itt, __entry->length, __print_hex_str(__entry->header, 48))
);

TRACE_EVENT(iscsi_rs_recovery,
	TP_PROTO(u32 sid, const u8 *step, size_t length, u32 itt, u32 number),
	TP_ARGS(sid, step, length, itt, number),
	TP_STRUCT__entry(
		__field(u32, sid)
		__field(u32, itt)
		__field(u32, number)
		__string_len(step, step, length)
	),
	TP_fast_assign(
		__entry->sid = sid;
		__entry->itt = itt;
		__entry->number = number;
		__assign_str(step);
	),
	TP_printk("session%u %s itt=0x%08x number=%u",
		  __entry->sid, __get_str(step), __entry->itt, __entry->number)
);

TRACE_EVENT(iscsi_rs_state,
	TP_PROTO(u32 sid, const u8 *state, size_t length),
	TP_ARGS(sid, state, length),
	TP_STRUCT__entry(
		__field(u32, sid)
		__string_len(state, state, length)
	),
	TP_fast_assign(
		__entry->sid = sid;
		__assign_str(state);
	),
	TP_printk("session%u %s", __entry->sid, __get_str(state))
);

#endif

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH .
#define TRACE_INCLUDE_FILE tracepoints
#include <trace/define_trace.h>
