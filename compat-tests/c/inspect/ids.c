/* What "rdmacm ss" shows of a program's ids. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "listed.h"
#include "said.h"

static const char *client_in(const char *listing)
{
	return object_at(listing, "peer", address_port());
}

static const char *server_in(const char *listing)
{
	return object_at(listing, "local", address_port());
}

static void check_state(const char *object, const char *state, const char *waits_for)
{
	CHECK(has_text(object, "state", state) && has_text(object, "waits_for", waits_for));
}

CASE(a_connection_from_its_request_to_its_end)
{
	struct cm_pair pair = cm_prepare(RDMA_PS_TCP, AF_INET);
	const char *service = formatted("%s:%d", case_setting("COMPAT_SERVER_ADDR"), address_port());

	cm_request(&pair, NULL);

	const char *listing = listing_of(getpid());

	CHECK(has_text(object_with(listing, "listening"), "local", service));
	check_state(client_in(listing), "connecting", "a reply");
	check_state(server_in(listing), "requested", "this program");

	cm_accept(&pair, NULL);
	listing = command_output(0, "ss --json");

	const char *client = client_in(listing);

	check_state(client, "established", NULL);
	CHECK(has_text(client, "program", "ids") && has_text(client, "transport", "rdma"));
	CHECK(has_text(client, "peer", service) && has_text(client, "device", case_setting("COMPAT_DEVICE")));
	CHECK_EQ(number_in(client, "pid"), getpid());
	CHECK_EQ(number_in(client, "qp"), pair.client->qp->qp_num);
	CHECK_EQ(number_in(server_in(listing), "peer_qp"), pair.client->qp->qp_num);
	CHECK_TEXT(command_output(0, "ss -p %d", getpid()), "PID", "STATE", "listening", service, "established");

	cm_disconnect(&pair);
	check_state(client_in(listing_of(getpid())), "disconnected", NULL);
	cm_free_ends(&pair);
	CHECK_EQ(count_with(listing_of(getpid()), "pid"), 1);
}

static void *destroy(void *id)
{
	CHECK_EQ(rdma_destroy_id(id), 0);
	return NULL;
}

CASE(a_destroy_that_lacks_an_ack)
{
	struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);
	pthread_t destroyer;

	CHECK_EQ(rdma_resolve_addr(id, NULL, address_of_server(AF_INET6), CM_TIMEOUT_MS), 0);

	struct rdma_cm_event *held = cm_await(id, RDMA_CM_EVENT_ADDR_RESOLVED);
	const char *object;

	CHECK_EQ(pthread_create(&destroyer, NULL, destroy, id), 0);
	while (has_text(object = client_in(listing_of(getpid())), "state", "resolved"))
		;
	check_state(object, "destroyed", "an ack");
	CHECK(strstr(object, "\"peer\":\"["));
	CHECK_EQ(rdma_ack_cm_event(held), 0);
	pthread_join(destroyer, NULL);
	CHECK(!strcmp(listing_of(getpid()), "[]\n"));
}

CASE(the_summary_counts_connects_and_failures)
{
	struct rlimit limit = { 1 << 23, 1 << 23 };

	for (int i = 0; i < 2; i++) {
		struct rdma_cm_id *id = cm_client(RDMA_PS_TCP, NULL, address_of_server(AF_INET));

		cm_create_qp(id);
		CHECK_EQ(rdma_connect(id, NULL), 0);
		cm_expect(id, RDMA_CM_EVENT_REJECTED);
	}
	cm_open(AF_INET);
	CHECK_EQ(setrlimit(RLIMIT_MEMLOCK, &limit), 0);

	const char *summary = summary_of(getpid());

	CHECK_EQ(number_in(summary, "connects"), 2);
	CHECK_EQ(number_in(summary, "rejected: nothing listens (Connection refused)"), 2);
	CHECK_EQ(number_in(summary, "pinned_limit"), 1 << 23);
	CHECK_TEXT(command_output(0, "ss --summary -p %d", getpid()), "librdmacm-rs 0.", "connects   2",
		   "failures   2: rejected");
}

CASE(a_stopped_child_has_its_own_ids_and_not_its_parents)
{
	cm_listen(RDMA_PS_TCP, address_of("0.0.0.0", 7471));

	pid_t child = fork();

	if (!child) {
		raise(SIGSTOP);
		cm_listen(RDMA_PS_TCP, address_of("0.0.0.0", 7472));
		raise(SIGSTOP);
		_exit(0);
	}
	CHECK_EQ(waitpid(child, NULL, WUNTRACED), child);
	CHECK_TEXT(listing_of(child), "has not used it yet", "[]");
	kill(child, SIGCONT);
	CHECK_EQ(waitpid(child, NULL, WUNTRACED), child);
	CHECK(has_text(object_with(listing_of(child), "pid"), "local", "0.0.0.0:7472"));
	CHECK(has_text(object_with(listing_of(getpid()), "pid"), "local", "0.0.0.0:7471"));
	CHECK(strstr(summary_of(child), "\"stopped\":true"));
	kill(child, SIGKILL);
}

CASE(a_daemon_that_has_closed_every_descriptor)
{
	rdma_destroy_event_channel(rdma_create_event_channel());
	for (int fd = 3; fd < 64; fd++) {
		char target[64] = "";

		if (readlink(formatted("/proc/self/fd/%d", fd), target, 63) > 0 && strstr(target, "memfd:"))
			close(fd);
	}

	struct rdma_event_channel *channel = rdma_create_event_channel();

	/* So many that the table grows several times. */
	for (int i = 0; i < 300; i++) {
		struct rdma_cm_id *id;

		CHECK_EQ(rdma_create_id(channel, &id, NULL, RDMA_PS_TCP), 0);
		CHECK_EQ(rdma_bind_addr(id, address_of(case_setting("COMPAT_SERVER_ADDR"), 0)), 0);
		CHECK_EQ(rdma_listen(id, 1), 0);
	}
	CHECK_EQ(count_with(listing_of(getpid()), "listening"), 300);
}

static void *list_without_main_thread(void *unused)
{
	char state[256] = "";

	while (!strstr(state, ") Z ")) {
		FILE *file = fopen("/proc/self/stat", "r");

		CHECK(file && fgets(state, sizeof(state), file));
		fclose(file);
	}
	CHECK_EQ(count_with(listing_of(getpid()), "listening"), 1);
	return unused;
}

CASE(a_process_whose_main_thread_has_left)
{
	pthread_t thread;

	cm_listen(RDMA_PS_TCP, address_of_server(AF_INET));
	CHECK_EQ(pthread_create(&thread, NULL, list_without_main_thread, NULL), 0);
	pthread_exit(NULL);
}

CASE(a_limit_on_file_sizes_raises_no_signal)
{
	struct rlimit limit = { 1000, RLIM_INFINITY };

	CHECK_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);

	struct cm_pair pair = cm_open(AF_INET);

	cm_close(&pair);
}
