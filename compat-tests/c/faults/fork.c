/* fork while other threads are inside the library, and exec. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "child.h"
#include "listed.h"
#include "support/peers.h"

static struct ibv_context *parents_context;
static atomic_bool forks_are_over;

static void connect_to_itself(void)
{
	struct sockaddr *any_port = address_of(case_setting("COMPAT_SERVER_ADDR"), 0);
	struct cm_pair pair = { .listener = cm_listen(RDMA_PS_TCP, any_port) };

	CHECK(pair.listener->verbs != parents_context);
	pair.client = cm_client(RDMA_PS_TCP, NULL, rdma_get_local_addr(pair.listener));
	cm_connect(&pair);
	cm_close(&pair);
}

static void list_devices(void *unused)
{
	(void)unused;
	do
		rdma_free_devices(rdma_get_devices(NULL));
	while (!forks_are_over);
}

static void churn_ids(void *unused)
{
	(void)unused;
	do
		cm_free_id(cm_bound_id("id", RDMA_PS_TCP, address_of_client(AF_INET)));
	while (!forks_are_over);
}

static void keep_visiting(void *unused)
{
	(void)unused;
	do
		visit_until(&(struct visit){ 0 }, OVER);
	while (!forks_are_over);
}

CASE(while_threads_are_inside)
{
	void (*const jobs[])(void *) = { list_devices, churn_ids, keep_visiting };
	struct cm_pair standing = cm_open(AF_INET);
	struct thread threads[3];

	parents_context = standing.client->verbs;
	CHECK_EQ(rdma_destroy_id(standing.listener), 0);
	server_start();
	for (int i = 0; i < 3; i++)
		thread_start(&threads[i], jobs[i], NULL);
	for (int i = 0; i < 15; i++)
		CHECK(child_succeeds(connect_to_itself));
	forks_are_over = true;
	for (int i = 0; i < 3; i++)
		thread_join(&threads[i]);
	server_stop();
	cm_send(standing.client->qp, standing.server->qp, NULL);
	cm_disconnect(&standing);
}

static int head_start_ms;

static void fork_during_first_use(void)
{
	struct thread thread;

	forks_are_over = true;
	thread_start(&thread, churn_ids, NULL);
	usleep(head_start_ms * 1000);
	CHECK(child_succeeds(connect_to_itself));
	thread_join(&thread);
}

CASE(during_first_use)
{
	for (head_start_ms = 0; head_start_ms < 300; head_start_ms = head_start_ms * 3 + 1)
		CHECK(child_succeeds(fork_during_first_use));
}

static void bind_an_id(void *unused)
{
	(void)unused;
	parents_context = cm_bound_id("id", RDMA_PS_TCP, address_of_client(AF_INET))->verbs;
}

static void bind_on_another_thread(void)
{
	struct thread thread;

	if (parents_context)
		return;
	thread_start(&thread, bind_an_id, NULL);
	thread_join(&thread);
}

static void listen_apart_from_the_parent(void)
{
	CHECK(cm_listen(RDMA_PS_TCP, address_of_server(AF_INET))->verbs != parents_context);
	CHECK_EQ(count_with(listing_of(getpid()), "listening"), 1);
	CHECK_EQ(count_with(listing_of(getppid()), "listening"), 0);
}

/* libc runs no handler that is registered after a fork has begun. */
CASE(that_began_before_first_use)
{
	CHECK_EQ(pthread_atfork(bind_on_another_thread, NULL, NULL), 0);
	CHECK(child_succeeds(listen_apart_from_the_parent));
}

static struct cm_pair inherited;

static void tidy_up_what_was_inherited(void)
{
	CHECK_ERRNO(rdma_disconnect(inherited.client), EACCES);
	cm_free_ends(&inherited);
	cm_free_id(inherited.listener);
	connect_to_itself();
}

CASE(a_child_cannot_harm_its_parents_connection)
{
	inherited = cm_open(AF_INET);
	CHECK(child_succeeds(tidy_up_what_was_inherited));
	cm_send(inherited.client->qp, inherited.server->qp, NULL);
	cm_close(&inherited);
}

static int descriptors_that_survive_exec(void)
{
	int count = 0;

	for (int fd = 0; fd < 256; fd++)
		count += fcntl(fd, F_GETFD) == 0;
	return count;
}

CASE(no_descriptor_survives_exec)
{
	int before = descriptors_that_survive_exec();

	setenv("RDMACM_LOG", "info", 1);
	setenv("RDMACM_LOG_FILE", "log", 1);
	cm_open(AF_INET);
	CHECK_EQ(access("log", F_OK), 0);
	CHECK_EQ(descriptors_that_survive_exec(), before);
}
