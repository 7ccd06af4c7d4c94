/*
 * However many threads librdmacm has, none is the program's. A thread that starts in one of its
 * functions stands for each of them here.
 */
#include "cm.h"
#include "support/family.h"

static pthread_t start_in_library(const char *function, void *argument)
{
	pthread_t thread;

	OK(pthread_create(&thread, NULL, (void *(*)(void *))dlsym(RTLD_NEXT, function), argument));
	return thread;
}

CASE(a_librarys_thread_leaves_low_numbers_alone)
{
	struct pair pair = open_pair();
	struct rdma_event_channel *channel;

	OK(pthread_join(start_in_library("rdma_create_event_channel", NULL), (void **)&channel));
	CHECK(channel && channel->fd >= 64);
	CHECK_ERRNO(close(channel->fd), EBADF);
	CHECK_EQ(dup(STDERR_FILENO), pair.server + 1);
}

/* They wait for an acknowledgement that never comes. */
static void add_sleeping_threads(void)
{
	for (int i = 0; i < 3; i++) {
		struct rdma_cm_id *id = cm_new_id("id", RDMA_PS_TCP);

		OK(rdma_resolve_addr(id, NULL, address_of_server(AF_INET), CM_TIMEOUT_MS));
		cm_await(id, RDMA_CM_EVENT_ADDR_RESOLVED);
		start_in_library("rdma_destroy_id", id);
	}
}

static void become_cat(int fd)
{
	add_sleeping_threads();
	CHECK(dup2(fd, STDIN_FILENO) == STDIN_FILENO && dup2(fd, STDOUT_FILENO) == STDOUT_FILENO);
	execle("/bin/cat", "cat", NULL, (char *[]){ NULL });
	FAIL("exec");
}

CASE(the_librarys_threads_do_not_make_exec_cut_a_connection)
{
	struct peer peer = peer_fork(become_cat);

	CHECK(is_echoed(peer_accept(peer)));
	peer_await_exit(peer);
}

static int connection;

static void say_goodbye(void)
{
	send_text(connection, "goodbye");
}

static long echo_a_word(int fd)
{
	CHECK(receives(fd, "word"));
	send_text(fd, "word");
	return 0;
}

static void leave_to_a_thread(int fd)
{
	connection = fd;
	add_sleeping_threads();
	OK(atexit(say_goodbye));
	task_start(echo_a_word, fd);
	pthread_exit(NULL);
}

CASE(the_process_ends_with_the_programs_last_thread)
{
	struct peer peer = peer_fork(leave_to_a_thread);
	int fd = peer_accept(peer);

	/* The preload looks four times a second. */
	OK(poll_one(fd, POLLIN, 600));
	send_text(fd, "word");
	CHECK(receives(fd, "wordgoodbye"));
	peer_await_exit(peer);
}
