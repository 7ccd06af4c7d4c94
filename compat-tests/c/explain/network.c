/* What the log says about interfaces, routes and devices that are not as they should be. */
#include "machine.h"
#include "said.h"

static int resolve(const char *ip, int timeout_ms)
{
	return rdma_resolve_addr(cm_new_sync_id("id", RDMA_PS_TCP), NULL, address_of(ip, 7), timeout_ms);
}

static int bind_to(const char *ip)
{
	return rdma_bind_addr(cm_new_id("id", RDMA_PS_TCP), address_of(ip, 0));
}

CASE(an_interface_without_a_device)
{
	struct rdma_cm_event *event;

	said_start("warn");
	machine_add_spare_link();

	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);

	CHECK_EQ(rdma_resolve_addr(id, NULL, address_of("203.0.113.9", 7), CM_TIMEOUT_MS), 0);
	/* Finding the cause makes calls that fail. */
	errno = EDOM;
	CHECK(!rdma_get_cm_event(id->channel, &event) && errno == EDOM);
	CHECK(event->event == RDMA_CM_EVENT_ADDR_ERROR && event->status == -ENODEV);
	SAID("cannot resolve 203.0.113.9:7: the interface that the route uses, " SPARE_NETDEV
	     " (" SPARE_SERVER_ADDR "), has no RDMA device; use an address that has one: ",
	     case_setting("COMPAT_SERVER_ADDR"), "rdma link add");

	CHECK_ERRNO(bind_to(SPARE_CLIENT_ADDR), ENODEV);
	SAID("the interface with that address, " SPARE_NETDEV, "has no RDMA device");
	CHECK_ERRNO(bind_to("198.51.100.1"), EADDRNOTAVAIL);
	SAID("198.51.100.1 is not an address of this host", case_setting("COMPAT_SERVER_ADDR"));
	CHECK_ERRNO(resolve("198.51.100.1", CM_TIMEOUT_MS), ENETUNREACH);
	SAID("Network is unreachable; check the address and the route");

	/* Names stay text, and many addresses do not push the remedy off the line. */
	machine_run("(printf 'link set " SPARE_NETDEV " down\\nlink set " SPARE_NETDEV
		    " name e\\033[2J up\\n'; seq -f \"address add 192.0.2.%g/24 dev $COMPAT_NETDEV\" "
		    "100 199) | ip -batch -");
	CHECK_ERRNO(bind_to(SPARE_SERVER_ADDR), ENODEV);
	SAID("e\\x1b[2J (" SPARE_SERVER_ADDR ")", "netdev INTERFACE\"\n");
}

CASE(a_silent_neighbour_and_a_down_port)
{
	said_start("warn");
	machine_run("ip link set $COMPAT_NETDEV arp on");
	CHECK_ERRNO(resolve("192.0.2.99", 100), ETIMEDOUT);
	SAID("no neighbour answered", "ping");

	struct rdma_cm_id *id = cm_new_sync_id("id", RDMA_PS_TCP);

	machine_run("ip link set $COMPAT_NETDEV carrier off; "
		    "until rdma link | grep -q DOWN; do sleep 0.1; done");
	CHECK_EQ(rdma_resolve_addr(id, address_of_client(AF_INET), address_of("192.0.2.99", 7), 100), -1);
	SAID("the port is down");
}

CASE(no_device)
{
	struct rdma_addrinfo *info;

	said_start("warn");
	machine_run("rdma link delete $COMPAT_DEVICE");
	CHECK_ERRNO(rdma_getaddrinfo("192.0.2.1", "7", NULL, &info), ENODEV);
	SAID("there is no RDMA device", "Soft-RoCE", "rdma link add NAME type rxe netdev INTERFACE");
}
