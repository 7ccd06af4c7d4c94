/* What "rdmacm ss" shows of rsockets, and what the log says of their long waits. */
#include "listed.h"
#include "said.h"
#include "tasks.h"

static const char *listed(int fd)
{
	return object_at(listing_of(getpid()), "local", ntohs(local_name(fd).in.sin_port));
}

CASE(counts_and_what_each_end_waits_for)
{
	int listener = open_listener(), client = dial(local_name(listener));
	const char *object;

	WAIT_UNTIL(has_text(listed(listener), "waits_for", "this program"));

	int server = take(listener);

	object = listed(client);
	CHECK(has_text(object, "kind", "socket") && has_text(object, "waits_for", NULL));
	CHECK(number_in(object, "pinned") > 0 && number_in(object, "qp") > 0);

	deliver(client, server, "a request");
	WAIT_UNTIL(has_text(object = listed(client), "waits_for", "a reply"));
	CHECK(number_in(object, "sent") == 9 && number_in(object, "unsent") == 0);
	object = listed(server);
	CHECK(has_text(object, "waits_for", "this program") && number_in(object, "unread") == 9);

	CHECK(receives(server, "a request"));
	send_text(server, "done");
	CHECK(receives(client, "done"));
	usleep(300 * 1000);
	object = listed(client);
	CHECK(has_text(object, "waits_for", NULL) && number_in(object, "received") == 4);
	CHECK(number_in(object, "idle_ms") >= 280);

	size_t filled = fill(server);

	WAIT_UNTIL(has_text(object = listed(server), "waits_for", "the peer's reader"));
	CHECK_EQ(number_in(object, "sent"), 4 + filled);
	CHECK_EQ(number_in(listed(client), "unread"), filled);
	CHECK(receives_pattern(client, filled));
	WAIT_UNTIL(has_text(listed(server), "waits_for", NULL));

	OK(net.close(client));
	OK(net.close(server));
	WAIT_UNTIL(count_with(listing_of(getpid()), "pid") == 1);
}

static atomic_bool is_over;

static long trickle(int fd)
{
	while (!is_over) {
		send_text(fd, "tick");
		usleep(20 * 1000);
	}
	return 0;
}

CASE(watching_shows_rates)
{
	struct pair pair = open_pair();
	struct task *sender = task_start(trickle, pair.client);
	const char *text = command_output(0, "ss -p %d --json --watch --count 2", getpid());
	const char *client = object_at(strchr(text, '\n'), "local", ntohs(local_name(pair.client).in.sin_port));

	is_over = true;
	task_finish(sender);
	CHECK(number_in(client, "sent_per_second") > 0 && number_in(client, "sent_per_second") <= 210);
	CHECK_EQ(number_in(client, "received_per_second"), 0);
}

CASE(each_long_wait_is_named_once)
{
	static char all[8192];

	said_start("warn");

	struct pair asking = open_pair(), full = open_pair();
	struct rdma_cm_id *listener = cm_listen(RDMA_PS_TCP, address_of_server(AF_INET));
	struct rdma_cm_id *id = cm_client(RDMA_PS_TCP, NULL, address_of_server(AF_INET));

	send_text(asking.client, "a request");
	task_block(receive_byte, asking.client);
	task_block(accept_one, asking.listener);
	fill(full.client);
	task_block(send_until_error, full.client);
	cm_create_qp(id);
	OK(rdma_connect(id, NULL));
	cm_await_readable(listener->channel);

	CHECK(!*said_text());
	WAIT_UNTIL(strstr(strcat(all, said_text()), "waited 10s for the reply to its request") &&
		   strstr(all, "a receive has waited for a reply") &&
		   strstr(all, "a send has waited for the peer's reader"));

	int lines = 0;

	for (const char *at = all; *at; at++)
		lines += *at == '\n';
	CHECK_EQ(lines, 3);
}
