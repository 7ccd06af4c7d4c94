/* What the log says when a connection fails, or a call is refused or hangs. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include <rdma/rdma_verbs.h>

#include "child.h"
#include "said.h"

static const char *server_text(void)
{
	return formatted("%s:%s", case_setting("COMPAT_SERVER_ADDR"), address_service());
}

static struct rdma_cm_id *new_client(enum rdma_port_space ps)
{
	said_start("warn");
	return cm_client(ps, NULL, address_of_server(AF_INET));
}

static void connect_in_vain(enum rdma_port_space ps, enum rdma_cm_event_type event)
{
	struct rdma_cm_id *client = new_client(ps);

	cm_create_qp(client);
	/* Soft-iWARP is refused within the call. */
	if (rdma_connect(client, NULL))
		CHECK_EQ(errno, ECONNREFUSED);
	else
		cm_expect(client, event);
	SAID("warn: ", server_text(), case_setting("COMPAT_DEVICE"),
	     "nothing listens on that address and RDMA port: start the server");
}

CASE(nothing_listens)
{
	connect_in_vain(RDMA_PS_TCP, RDMA_CM_EVENT_REJECTED);
}

CASE(nothing_listens_for_datagrams)
{
	connect_in_vain(RDMA_PS_UDP, RDMA_CM_EVENT_UNREACHABLE);
}

static void reject_with(typeof(rdma_reject) *reject, const char *data, const char *words)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	cm_request(&pair, NULL);
	CHECK_EQ(reject(pair.server, data, strlen(data)), 0);
	cm_expect(pair.client, RDMA_CM_EVENT_REJECTED);
	SAID(server_text(), words);
	cm_free_ends(&pair);
	cm_free_id(pair.listener);
}

CASE(the_server_rejects)
{
	said_start("warn");
	reject_with(rdma_reject, "no", "reason 28 (consumer reject): the peer's program refused");
	reject_with(rdma_reject, "", "another address of that host, or the peer's program refused");
	reject_with(rdma_reject_ece, "", "reason 35 (vendor option not supported)");
}

CASE(the_listener_is_on_another_address)
{
	said_start("warn");
	cm_listen(RDMA_PS_TCP, address_of(case_setting("COMPAT_CLIENT_ADDR"), address_port()));

	struct rdma_cm_id *client = cm_client(RDMA_PS_TCP, NULL, address_of_server(AF_INET));

	cm_create_qp(client);
	CHECK_EQ(rdma_connect(client, NULL), 0);
	CHECK_EQ(cm_expect(client, RDMA_CM_EVENT_REJECTED), 28);
	SAID("its listener is on another address of that host");
}

static struct sockaddr *loopback(const char *ip)
{
	return address_of(ip, address_port());
}

static const char *usable_address(void)
{
	return formatted("%s (%s)", case_setting("COMPAT_SERVER_ADDR"), case_setting("COMPAT_NETDEV"));
}

static void connect_to_loopback(const char *ip, const char *named)
{
	struct rdma_cm_id *id = cm_new_sync_id("id", RDMA_PS_TCP);

	/* The kernel decides which of the two fails. */
	CHECK_ERRNO(rdma_resolve_addr(id, NULL, loopback(ip), CM_TIMEOUT_MS) ?:
			    rdma_resolve_route(id, CM_TIMEOUT_MS), ENODEV);
	SAID(formatted("loopback (%s) has no RDMA device; use an address that has one: ", named),
	     usable_address());
}

CASE(a_client_of_loopback)
{
	case_setting("COMPAT_DISPOSABLE");
	said_start("warn");
	connect_to_loopback("127.0.0.1", "127.0.0.1");
	connect_to_loopback("::1", "::1");
	connect_to_loopback("0.0.0.0", "127.0.0.1");

	/* With a channel, rdma_resolve_route itself fails. */
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);

	cm_resolve_addr(id, NULL, loopback("127.0.0.1"));
	CHECK_ERRNO(rdma_resolve_route(id, CM_TIMEOUT_MS), ENODEV);
	SAID("loopback (127.0.0.1) has no RDMA device", usable_address());
}

CASE(a_listener_on_loopback)
{
	said_start("warn");

	struct cm_pair pair = { .listener = cm_listen(RDMA_PS_TCP, loopback("127.0.0.1")) };

	SAID("nobody can reach this listener at that address, yet it is open at every other",
	     "loopback (127.0.0.1) has no RDMA device", usable_address());
	pair.client = cm_client(RDMA_PS_TCP, NULL, address_of_server(AF_INET));
	cm_connect(&pair);
}

CASE(a_port_in_use)
{
	said_start("warn");
	cm_listen(RDMA_PS_TCP, address_of_server(AF_INET));
	CHECK_ERRNO(rdma_bind_addr(cm_new_id("id", RDMA_PS_TCP), address_of_server(AF_INET)),
		    EADDRINUSE);
	SAID(server_text(), "the RDMA port is in use", "rdma resource show cm_id");

	/* With a wildcard, the kernel's errno suggests that the address is wrong. */
	struct sockaddr *wildcard = address_of("0.0.0.0", address_port());

	CHECK_ERRNO(rdma_bind_addr(cm_new_id("id", RDMA_PS_TCP), wildcard), EADDRNOTAVAIL);
	SAID("cannot bind 0.0.0.0:", "the RDMA port is in use");
	CHECK_EQ(rdma_resolve_addr(cm_new_id("id", RDMA_PS_TCP), wildcard, address_of_server(AF_INET), 1), -1);
	SAID("at this end, the RDMA port is in use");

	/* Likewise when the wildcard came first. */
	address_change_port();
	cm_listen(RDMA_PS_TCP, address_of("0.0.0.0", address_port()));
	CHECK_ERRNO(rdma_bind_addr(cm_new_id("id", RDMA_PS_TCP), address_of_server(AF_INET)),
		    EADDRNOTAVAIL);
	SAID(server_text(), "the RDMA port is in use");
}

CASE(calls_in_the_wrong_order)
{
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);
	struct rdma_conn_param parameters = { .qp_num = 1000 };

	said_start("warn");

	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);

	CHECK_ERRNO(rdma_resolve_route(id, CM_TIMEOUT_MS), EINVAL);
	SAID("cannot resolve a route", "first resolve an address");
	CHECK_ERRNO(rdma_create_qp(id, NULL, &attributes), EINVAL);
	SAID("cannot create a QP", "first resolve an address");
	CHECK_ERRNO(rdma_connect(id, &parameters), EINVAL);
	SAID("cannot connect", "first resolve an address");

	cm_resolve_addr(id, NULL, address_of_server(AF_INET));
	CHECK_ERRNO(rdma_connect(id, NULL), EINVAL);
	SAID("cannot connect: it has no QP; create one");
	CHECK_ERRNO(rdma_connect(id, &parameters), EINVAL);
	SAID("cannot connect", "needs a resolved route");
	CHECK_ERRNO(rdma_listen(id, 1), EINVAL);
	SAID("cannot listen", "needs an id that is only bound");
	CHECK_ERRNO(rdma_accept(id, NULL), EINVAL);
	SAID("cannot accept: it has no QP; create one");
	CHECK_ERRNO(rdma_accept(id, &parameters), EINVAL);
	SAID("cannot accept", "needs the id of a request");
}

CASE(too_much_private_data)
{
	static const char data[255];
	struct rdma_conn_param parameters = { .private_data = data, .private_data_len = 57 };

	said_start("warn");

	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);

	CHECK_ERRNO(rdma_connect(pair.client, &parameters), EINVAL);
	SAID("57 bytes of private data", "limit of 56");
	cm_request(&pair, NULL);
	parameters.private_data_len = 197;
	CHECK_ERRNO(rdma_accept(pair.server, &parameters), EINVAL);
	SAID("197 bytes of private data", "limit of 196");
	CHECK_ERRNO(rdma_reject(pair.server, data, 149), EINVAL);
	SAID("149 bytes of private data", "limit of 148");
}

static void said_too_deep(const char *queue, int limit)
{
	SAID(queue, formatted("a depth of %d is over the device's limit of %d", limit + 1, limit));
}

CASE(too_deep)
{
	struct rdma_cm_id *id = new_client(RDMA_PS_TCP);
	struct ibv_qp_init_attr attributes = cm_qp_attributes(IBV_QPT_RC);
	struct ibv_srq_init_attr shared = { .attr.max_sge = 1 };
	struct rdma_conn_param parameters = { .initiator_depth = 254 };
	struct ibv_device_attr limits;

	CHECK_EQ(ibv_query_device(id->verbs, &limits), 0);
	CHECK_ERRNO(rdma_connect(id, &parameters), EINVAL);
	SAID("initiator_depth is 254", formatted("limit of %d", limits.max_qp_init_rd_atom));
	parameters = (struct rdma_conn_param){ .responder_resources = 254 };
	CHECK_ERRNO(rdma_connect(id, &parameters), EINVAL);
	SAID("responder_resources is 254", formatted("limit of %d", limits.max_qp_rd_atom));

	attributes.cap.max_send_wr = limits.max_cqe + 1;
	CHECK_EQ(rdma_create_qp(id, NULL, &attributes), -1);
	said_too_deep("a CQ", limits.max_cqe);
	attributes.send_cq = ibv_create_cq(id->verbs, 1, NULL, NULL, 0);
	attributes.cap.max_send_wr = limits.max_qp_wr + 1;
	CHECK_EQ(rdma_create_qp(id, NULL, &attributes), -1);
	said_too_deep("a QP", limits.max_qp_wr);
	shared.attr.max_wr = limits.max_srq_wr + 1;
	CHECK_EQ(rdma_create_srq(id, NULL, &shared), -1);
	said_too_deep("an SRQ", limits.max_srq_wr);
}

static void *destroy(void *id)
{
	CHECK_EQ(rdma_destroy_id(id), 0);
	return NULL;
}

CASE(a_qp_that_cannot_be_destroyed)
{
	union ibv_gid group = { .raw = { 0xff, 0x0e, [10] = 0xff, 0xff, 239, 1, 1, 1 } };

	said_start("warn");

	struct rdma_cm_id *id = cm_bound_id("member", RDMA_PS_UDP, address_of_client(AF_INET));

	cm_create_qp(id);
	CHECK_EQ(ibv_attach_mcast(id->qp, &group, 0), 0);
	rdma_destroy_qp(id);
	CHECK_TEXT(said_text(), "warn: ibv_destroy_qp failed", "busy", "first detach");
}

CASE(an_unacknowledged_event)
{
	const char *text = "";
	pthread_t destroyer;

	said_start("warn");

	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);

	CHECK_EQ(rdma_resolve_addr(id, NULL, address_of_server(AF_INET), CM_TIMEOUT_MS), 0);

	struct rdma_cm_event *held = cm_await(id, RDMA_CM_EVENT_ADDR_RESOLVED);

	CHECK_EQ(pthread_create(&destroyer, NULL, destroy, id), 0);
	while (!*text) {
		usleep(50000);
		text = said_text();
	}
	CHECK_LINE(text, "id 1 ", "rdma_destroy_id waits for",
		   "RDMA_CM_EVENT_ADDR_RESOLVED", "call rdma_ack_cm_event");
	CHECK_EQ(rdma_ack_cm_event(held), 0);
	pthread_join(destroyer, NULL);
}

static struct rdma_cm_id *inherited;

static void use_what_was_inherited(void)
{
	struct rdma_cm_id *id;

	CHECK_ERRNO(rdma_connect(inherited, NULL), EACCES);
	SAID("after fork, a child must create its own");
	CHECK_ERRNO(rdma_create_id(inherited->channel, &id, NULL, RDMA_PS_TCP), EACCES);
	SAID("a channel that was opened before fork", "create a new one");
}

CASE(an_id_that_is_inherited_or_destroyed)
{
	inherited = new_client(RDMA_PS_TCP);
	CHECK(child_succeeds(use_what_was_inherited));
	CHECK_EQ(rdma_destroy_id(inherited), 0);
	CHECK_ERRNO(rdma_destroy_id(inherited), EINVAL);
	SAID("is not a live id");
}
