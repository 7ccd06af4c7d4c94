/*
 * The headers' inline functions, over a stand-in for the device and the library.
 * With UPSTREAM, rdma-core's headers must pass the cases that they share with ours.
 */
#include "case.h"

#include <infiniband/ib.h>
#include <rdma/rdma_verbs.h>

/* ---- The stand-in ---- */

static struct ibv_send_wr sent;
static struct ibv_recv_wr received;
static struct ibv_sge buffer;
static const void *target;
static int refusal;

/* The calls so far: (p)oll, (n)otify, (w)ait, (a)cknowledge. */
static char calls[32];
static int empty_polls, poll_result = 1;

static int record(char call, const void *on)
{
	calls[strlen(calls)] = call;
	target = on;
	return refusal;
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad)
{
	sent = *(*bad = wr);
	buffer = *wr->sg_list;
	return record('s', qp);
}

static int receive(const void *queue, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	received = *(*bad = wr);
	buffer = *wr->sg_list;
	return record('r', queue);
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return receive(qp, wr, bad);
}

static int post_srq_recv(struct ibv_srq *srq, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad)
{
	return receive(srq, wr, bad);
}

static int poll_cq(struct ibv_cq *cq, int count, struct ibv_wc *wc)
{
	CHECK(count == 1 && wc);
	record('p', cq);
	return empty_polls-- > 0 ? 0 : poll_result;
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
	CHECK(!solicited_only);
	return record('n', cq);
}

static struct ibv_context device = { .ops = { .post_send = post_send,
					      .post_recv = post_recv,
					      .post_srq_recv = post_srq_recv,
					      .poll_cq = poll_cq,
					      .req_notify_cq = req_notify_cq } };
static struct ibv_qp qp = { .context = &device };
static struct ibv_cq send_cq = { .context = &device }, recv_cq = { .context = &device };
static struct ibv_comp_channel send_channel, recv_channel;
static struct ibv_pd pd;
static struct rdma_cm_id id = { .qp = &qp,
				.pd = &pd,
				.send_cq = &send_cq,
				.recv_cq = &recv_cq,
				.send_cq_channel = &send_channel,
				.recv_cq_channel = &recv_channel };
static char memory[64];
static struct ibv_mr mr = { .addr = memory, .length = sizeof(memory), .lkey = 7 };
static struct ibv_wc wc;
static unsigned int granted;

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **context)
{
	*cq = channel == &send_channel ? &send_cq : &recv_cq;
	*context = &id;
	return record('w', channel);
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
	CHECK(count == 1 && cq == (target == &send_channel ? &send_cq : &recv_cq));
	record('a', cq);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *in, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	CHECK(in == &pd && addr == memory && length == 64 && iova == (uintptr_t)memory);
	granted = access;
	return &mr;
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *in, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(in, addr, length, (uintptr_t)addr, access);
}

int ibv_dereg_mr(struct ibv_mr *region)
{
	return record('d', region);
}

/* ---- Cases for both ---- */

static void check_buffer(uint32_t lkey)
{
	CHECK(buffer.addr == (uintptr_t)memory && buffer.length == 9 && buffer.lkey == lkey);
}

static void check_sent(enum ibv_wr_opcode opcode, uint32_t lkey)
{
	CHECK_EQ(sent.opcode, opcode);
	CHECK(sent.wr_id == (uintptr_t)&wc && !sent.next && sent.num_sge == 1);
	CHECK(sent.send_flags == IBV_SEND_SIGNALED && target == &qp);
	check_buffer(lkey);
}

CASE(registers_with_the_least_access)
{
	CHECK(rdma_reg_msgs(&id, memory, 64) == &mr);
	CHECK_EQ(granted, IBV_ACCESS_LOCAL_WRITE);
	CHECK(rdma_reg_read(&id, memory, 64) == &mr);
	CHECK_EQ(granted, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ);
	CHECK(rdma_reg_write(&id, memory, 64) == &mr);
	CHECK_EQ(granted, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
	CHECK(rdma_dereg_mr(&mr) == 0 && target == &mr);
}

CASE(posts_sends)
{
	static struct ibv_ah ah;

	CHECK_EQ(rdma_post_send(&id, &wc, memory, 9, NULL, IBV_SEND_SIGNALED), 0);
	check_sent(IBV_WR_SEND, 0);
	CHECK_EQ(rdma_post_read(&id, &wc, memory, 9, &mr, IBV_SEND_SIGNALED, 1ULL << 40, 3), 0);
	check_sent(IBV_WR_RDMA_READ, 7);
	CHECK(sent.wr.rdma.remote_addr == 1ULL << 40 && sent.wr.rdma.rkey == 3);
	CHECK_EQ(rdma_post_write(&id, &wc, memory, 9, &mr, IBV_SEND_SIGNALED, 1ULL << 41, 4), 0);
	check_sent(IBV_WR_RDMA_WRITE, 7);
	CHECK(sent.wr.rdma.remote_addr == 1ULL << 41 && sent.wr.rdma.rkey == 4);
	CHECK_EQ(rdma_post_ud_send(&id, &wc, memory, 9, &mr, IBV_SEND_SIGNALED, &ah, 5), 0);
	check_sent(IBV_WR_SEND, 7);
	CHECK(sent.wr.ud.ah == &ah && sent.wr.ud.remote_qpn == 5);
	CHECK_EQ(sent.wr.ud.remote_qkey, RDMA_UDP_QKEY);
}

CASE(posts_receives_to_the_srq_if_any)
{
	static struct ibv_srq srq = { .context = &device };

	CHECK(rdma_post_recv(&id, &wc, memory, 9, &mr) == 0 && target == &qp);
	id.srq = &srq;
	CHECK(rdma_post_recv(&id, &wc, memory, 9, &mr) == 0 && target == &srq);
	CHECK(received.wr_id == (uintptr_t)&wc && !received.next && received.num_sge == 1);
	check_buffer(7);
}

CASE(a_refusal_sets_errno)
{
	refusal = ENOMEM;
	empty_polls = 1;
	CHECK_ERRNO(rdma_post_send(&id, NULL, memory, 9, &mr, 0), ENOMEM);
	CHECK_ERRNO(rdma_post_recv(&id, NULL, memory, 9, &mr), ENOMEM);
	CHECK_ERRNO(rdma_dereg_mr(&mr), ENOMEM);
	CHECK_ERRNO(rdma_get_send_comp(&id, &wc), ENOMEM);
}

CASE(polls_again_between_arming_and_sleeping)
{
	empty_polls = 3;
	CHECK(rdma_get_send_comp(&id, &wc) == 1 && target == &send_cq);
	CHECK(!strcmp(calls, "pnpwapnp"));
	empty_polls = 2;
	CHECK(rdma_get_recv_comp(&id, &wc) == 1 && target == &recv_cq);
	CHECK(!strcmp(calls + 8, "pnpwap"));
}

CASE(finds_addresses)
{
	CHECK((void *)rdma_get_local_addr(&id) == &id.route.addr.src_storage);
	CHECK((void *)rdma_get_peer_addr(&id) == &id.route.addr.dst_storage);
}

CASE(tells_gids_apart)
{
	struct ib_addr any = { 0 }, gid;

	CHECK(ib_addr_any(&any) && !ib_addr_loopback(&any) && !ib_addr_cmp(&any, &any));
	for (int byte = 0; byte < 16; byte++) {
		gid = any;
		gid.sib_raw[byte] = 1;
		CHECK(!ib_addr_any(&gid) && ib_addr_cmp(&gid, &any) > 0);
		CHECK_EQ(ib_addr_loopback(&gid), byte == 15);
		gid.sib_raw[15] ^= 1;
		CHECK(!ib_addr_loopback(&gid));
	}
	ib_addr_set(&gid, 1, 2, 3, 4);
	for (int word = 0; word < 4; word++)
		CHECK_EQ(gid.sib_addr32[word], word + 1);
}

/* ---- Cases for ours ---- */

#ifndef UPSTREAM
#include <rdma/rdma_cma_ext.h>

static int extension_error, last_level = -1, last_option, last_value;

int rdma_set_option(struct rdma_cm_id *on, int level, int option, void *value, size_t size)
{
	const int is_mode = level == RDMA_OPTION_EXT && option == RDMA_OPTION_EXT_HIGH_AVAILABILITY;

	CHECK(on == &id && size == (is_mode ? sizeof(int) : 1));
	if (level == RDMA_OPTION_EXT && extension_error)
		return rdma_seterrno(extension_error);
	last_level = level;
	last_option = option;
	last_value = is_mode ? *(int *)value : *(uint8_t *)value;
	return 0;
}

CASE(a_length_is_never_cut_short)
{
	CHECK_ERRNO(rdma_post_send(&id, NULL, memory, (size_t)1 << 32, &mr, 0), EMSGSIZE);
	CHECK(!calls[0]);
}

CASE(a_failed_poll_is_eio)
{
	poll_result = -2;
	CHECK_ERRNO(rdma_get_recv_comp(&id, &wc), EIO);
}

CASE(extensions_reach_the_library)
{
	CHECK_EQ(rdma_set_priority(&id, 104), 0);
	CHECK(last_level == RDMA_OPTION_EXT && last_option == RDMA_OPTION_EXT_PRIORITY);
	CHECK_EQ(last_value, 104);
	for (int mode = 1; mode <= 2; mode++) {
		CHECK_EQ(rdma_set_high_availability_mode(&id, mode), 0);
		CHECK(last_option == RDMA_OPTION_EXT_HIGH_AVAILABILITY && last_value == mode);
	}
	extension_error = ENODEV;
	CHECK_ERRNO(rdma_set_priority(&id, 1), ENODEV);
	CHECK_ERRNO(rdma_set_high_availability_mode(&id, RDMA_ALIGN_WITH_NETDEVICE), ENODEV);
}

CASE(extensions_refuse_bad_input)
{
	CHECK_ERRNO(rdma_set_priority(NULL, 0), EINVAL);
	CHECK_ERRNO(rdma_set_high_availability_mode(NULL, RDMA_ALIGN_WITH_NETDEVICE), EINVAL);
	CHECK_ERRNO(rdma_set_high_availability_mode(&id, 0), EINVAL);
	CHECK_ERRNO(rdma_set_high_availability_mode(&id, 3), EINVAL);
	CHECK_EQ(last_level, -1);
}

CASE(extensions_fall_back_on_a_library_without_them)
{
	extension_error = ENOSYS;
	CHECK_EQ(rdma_set_high_availability_mode(&id, RDMA_ALIGN_WITH_NETDEVICE), 0);
	CHECK_ERRNO(rdma_set_high_availability_mode(&id, RDMA_DISCONNECT_ON_NETDEVICE_CHANGE),
		    ENOSYS);
	CHECK_EQ(rdma_set_priority(&id, 104), 0);
	id.route.num_paths = 1;
	CHECK_ERRNO(rdma_set_priority(&id, 32), EINVAL);
	CHECK(last_level == RDMA_OPTION_ID && last_option == RDMA_OPTION_ID_TOS);
	CHECK_EQ(last_value, 104);
}
#endif
