/* What "rdmacm ss" shows of a preloaded program. */
#include "listed.h"
#include "support/transport.h"

static const char *listed(const struct endpoint *end)
{
	return object_at(listing_of(pid_of(end)), "local", ntohs(end->local.in.sin_port));
}

CASE(on_tcp_with_its_reason_and_then_on_rdma)
{
	struct connection ends = open_workers_connection();

	run(ends.client, put, 10);

	const char *client = listed(ends.client), *server = listed(ends.server);

	CHECK(has_text(client, "transport", "tcp") && has_text(client, "reason", "it is not busy yet"));
	CHECK(has_text(client, "waits_for", "a reply") && number_in(client, "sent") == 10);
	CHECK(has_text(server, "waits_for", "this program") && number_in(server, "unread") == 10);
	run(ends.server, get, 10);

	client = listed(moved(ends).client);
	CHECK(has_text(client, "transport", "rdma") && has_text(client, "reason", NULL));
	CHECK(has_text(client, "device", case_setting("COMPAT_DEVICE")) && number_in(client, "pinned") > 0);
	CHECK(number_in(client, "qp") > 0 && number_in(client, "unread") == 0);
	CHECK_EQ(number_in(client, "sent"), ends.client->sent);
	CHECK_EQ(number_in(client, "received"), ends.client->sent - 10);
	CHECK_EQ(count_with(listing_of(pid_of(ends.client)), "pid"), 1);
	CHECK_EQ(number_in(summary_of(pid_of(ends.client)), "moves"), 1);
}

CASE(a_stalled_one_and_its_fall_back)
{
	struct connection ends = moved(open_workers_connection());

	run(ends.client, put_until_full, 0);
	WAIT_UNTIL(has_text(listed(ends.client), "transport", "tcp"));
	run(ends.client, put_until_full, 0);
	worker_stop(ends.client->user);
	WAIT_UNTIL(has_text(listed(ends.client), "waits_for", "the peer's reader"));
	CHECK(has_text(listed(ends.server), "waits_for", "this program"));
	CHECK(strstr(summary_of(pid_of(ends.client)), "was not read for a second\":1"));
}

CASE(a_forked_child_lists_what_it_inherited_and_takes_a_log_level)
{
	int listener = open_listener();
	struct worker *child = worker_fork();

	OK(close(listener));
	CHECK_EQ(count_with(listing_of(child->pid), "listening"), 1);
	OK(count_with(listing_of(getpid()), "listening"));
	command_output(0, "log %d info", child->pid);
	CHECK(has_text(summary_of(child->pid), "log", "info"));
	CHECK(has_text(summary_of(getpid()), "log", "off"));
}
