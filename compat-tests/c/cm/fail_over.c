/* A real bonding fail-over, and a port that is down. */
#include <stdlib.h>
#include <unistd.h>

#include "cm.h"
#include "machine.h"

#include <rdma/rdma_cma_ext.h>

#define FAIL_OVER_TO(leg) machine_run("ip link set " SPARE_NETDEV " type bond active_slave " leg)

static void connect_over_bond(struct cm_pair *pair)
{
	pair->client = cm_client(RDMA_PS_TCP, address_of(SPARE_CLIENT_ADDR, 0),
				 address_of(SPARE_SERVER_ADDR, 7471));
	cm_connect(pair);
	/* So that the order of the listener's and the server's events does not matter. */
	CHECK_EQ(rdma_migrate_id(pair->server, rdma_create_event_channel()), 0);
}

static struct cm_pair listen_on_bond(void)
{
	machine_add_spare_bond();
	machine_add_spare_device();
	return (struct cm_pair){ .listener = cm_listen(RDMA_PS_TCP,
						       address_of(SPARE_SERVER_ADDR, 7471)) };
}

static void expect_report_only(struct rdma_cm_id *id)
{
	CHECK_EQ(cm_expect(id, RDMA_CM_EVENT_ADDR_CHANGE), 0);
	cm_expect_nothing(id);
	CHECK(!id->qp || cm_query_qp(id->qp).qp_state == IBV_QPS_RTS);
}

/* The peer is on the same bond and never gets the request, so the event cannot be the kernel's. */
static void expect_report_then_disconnect(struct rdma_cm_id *id)
{
	CHECK_EQ(cm_expect(id, RDMA_CM_EVENT_NETDEV_CHANGE), 0);
	CHECK_EQ(cm_query_qp(id->qp).qp_state, IBV_QPS_ERR);
	/* The kernel says EISCONN to this for as long as it counts the id as connected. */
	CHECK_ERRNO(rdma_notify(id, IBV_EVENT_COMM_EST), EINVAL);
	CHECK_EQ(cm_expect(id, RDMA_CM_EVENT_DISCONNECTED), 0);
	cm_expect_nothing(id);
	/* What programs do on that event. */
	CHECK_EQ(rdma_disconnect(id), 0);
}

static void expect_reports_only(void)
{
	struct cm_pair pair = listen_on_bond();

	connect_over_bond(&pair);
	FAIL_OVER_TO("leg1");
	expect_report_only(pair.listener);
	expect_report_only(pair.client);
	expect_report_only(pair.server);
}

CASE(reported_to_listening_and_connected_ids)
{
	expect_reports_only();
}

CASE(unknown_mode_in_the_variable_only_reports)
{
	setenv("RDMACM_HA", "disconnect please", 1);
	expect_reports_only();
}

CASE(variable_disconnects_and_the_reconnect_takes_the_new_link)
{
	setenv("RDMACM_HA", " Disconnect\r\n", 1);

	struct cm_pair pair = listen_on_bond();

	connect_over_bond(&pair);
	FAIL_OVER_TO("leg1");
	expect_report_only(pair.listener);
	expect_report_then_disconnect(pair.client);
	expect_report_then_disconnect(pair.server);
	cm_free_ends(&pair);

	connect_over_bond(&pair);
	/* The kernel tells only the ids that are not on the link it fails over to. */
	FAIL_OVER_TO("leg0");
	expect_report_then_disconnect(pair.client);
}

CASE(an_id_can_be_destroyed_before_its_disconnect_is_fetched)
{
	setenv("RDMACM_HA", "disconnect", 1);

	struct cm_pair pair = listen_on_bond();
	struct rdma_event_channel *channel = rdma_create_event_channel();

	connect_over_bond(&pair);
	FAIL_OVER_TO("leg1");
	CHECK_EQ(cm_expect(pair.client, RDMA_CM_EVENT_ADDR_CHANGE), 0);
	CHECK_EQ(cm_expect(pair.server, RDMA_CM_EVENT_ADDR_CHANGE), 0);
	rdma_destroy_qp(pair.client);
	CHECK_EQ(rdma_destroy_id(pair.client), 0);
	/* And the event follows an id that migrates. */
	CHECK_EQ(rdma_migrate_id(pair.server, channel), 0);
	CHECK_EQ(cm_expect(pair.server, RDMA_CM_EVENT_DISCONNECTED), 0);
	rdma_destroy_qp(pair.server);
	CHECK_EQ(rdma_destroy_id(pair.server), 0);
}

CASE(mode_for_one_id)
{
	struct cm_pair pair = listen_on_bond();

	connect_over_bond(&pair);
	CHECK_EQ(rdma_set_high_availability_mode(pair.client, RDMA_DISCONNECT_ON_NETDEVICE_CHANGE),
		 0);
	CHECK_ERRNO(rdma_set_high_availability_mode(pair.client, 0), EINVAL);
	CHECK_ERRNO(rdma_set_high_availability_mode(pair.server, 3), EINVAL);
	FAIL_OVER_TO("leg1");
	expect_report_only(pair.server);
	CHECK_ERRNO(rdma_notify(pair.server, IBV_EVENT_COMM_EST), EISCONN);
	expect_report_then_disconnect(pair.client);
}

CASE(mode_of_a_listener_passes_to_its_connections)
{
	struct cm_pair pair = listen_on_bond();

	CHECK_EQ(rdma_set_high_availability_mode(pair.listener,
						 RDMA_DISCONNECT_ON_NETDEVICE_CHANGE),
		 0);
	connect_over_bond(&pair);
	FAIL_OVER_TO("leg1");
	expect_report_only(pair.listener);
	expect_report_only(pair.client);
	expect_report_then_disconnect(pair.server);
}

CASE(mode_for_one_id_beats_the_variable)
{
	setenv("RDMACM_HA", "disconnect", 1);

	struct cm_pair pair = listen_on_bond();

	connect_over_bond(&pair);
	CHECK_EQ(rdma_set_high_availability_mode(pair.client, RDMA_ALIGN_WITH_NETDEVICE), 0);
	FAIL_OVER_TO("leg1");
	expect_report_only(pair.client);
	expect_report_then_disconnect(pair.server);
}

static void await_port(struct rdma_cm_id *id, enum ibv_port_state state)
{
	struct ibv_port_attr port;

	CHECK(id->verbs && id->pd && id->port_num);
	for (int waited_ms = 0;
	     ibv_query_port(id->verbs, id->port_num, &port) || port.state != state;
	     waited_ms += 10) {
		CHECK(waited_ms < CM_TIMEOUT_MS);
		usleep(10000);
	}
}

static struct cm_pair prepare_while_down(enum rdma_port_space ps)
{
	struct cm_pair pair = { .client = cm_new_id("client", ps) };

	machine_run("ip link set \"$COMPAT_NETDEV\" carrier off");
	await_port(cm_bound_id("watcher", ps, address_of_client(AF_INET)), IBV_PORT_DOWN);
	pair.listener = cm_listen(ps, address_of_server(AF_INET));
	cm_resolve_addr(pair.client, address_of_client(AF_INET), address_of_server(AF_INET));
	await_port(pair.listener, IBV_PORT_DOWN);
	await_port(pair.client, IBV_PORT_DOWN);
	machine_run("ip link set \"$COMPAT_NETDEV\" carrier on");
	await_port(pair.client, IBV_PORT_ACTIVE);
	cm_resolve_route(pair.client);
	return pair;
}

CASE(ids_made_on_a_down_port_work_once_it_is_up)
{
	struct cm_pair pair = prepare_while_down(RDMA_PS_TCP);

	cm_connect(&pair);
	pair = prepare_while_down(RDMA_PS_UDP);
	cm_request(&pair, NULL);
	CHECK_EQ(cm_query_qp(pair.client->qp).qkey, RDMA_UDP_QKEY);
	cm_create_qp(pair.server);
	CHECK_EQ(rdma_accept(pair.server, NULL), 0);
	cm_send(pair.client->qp, pair.server->qp,
		&cm_await(pair.client, RDMA_CM_EVENT_ESTABLISHED)->param.ud);
}
