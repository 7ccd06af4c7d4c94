/* The preload's threads are not the program's, and its first move may meet a fork. */
#include "support/transport.h"

static struct endpoint *last_end;

static void say_goodbye(void)
{
	put(last_end, 100);
}

static long answer_once(int)
{
	answer(last_end, 1);
	return 0;
}

static void leave_to_a_thread(struct endpoint *end, size_t)
{
	last_end = end;
	OK(atexit(say_goodbye));
	task_start(answer_once, end->fd);
	pthread_exit(NULL);
}

CASE(the_process_ends_with_the_programs_last_thread_and_no_sooner)
{
	struct connection ends = moved(open_connection());

	begin(ends.server, leave_to_a_thread, 0);
	OK(poll_one(ends.client->fd, POLLIN, 1200));
	ask(ends.client, 1);
	get(ends.client, 100);
	get_until_end(ends.client, 0);
	OK(reap(pid_of(ends.server)));
}

static long echo_one_client(int listener)
{
	echo(accept(listener, NULL, NULL));
	return 0;
}

CASE(a_worker_whose_first_thread_has_left_goes_on_accepting)
{
	int listener = open_listener();
	pid_t worker = IN_CHILD(task_start(echo_one_client, listener); pthread_exit(NULL));

	sleep(1);

	int fd = dial(local_name(listener));

	move_echoed(fd);
	OK(close(fd));
	OK(reap(worker));
}

static long keep_busy_until_moved(int fd)
{
	move_echoed(fd);
	return 0;
}

static void echo_in_children(int listener)
{
	for (;;) {
		int fd = accept(listener, NULL, NULL);

		IN_CHILD(echo(fd));
		OK(close(fd));
	}
}

/* Its address. This process has made no call that starts a thread of the preload's. */
static union address start_echo_server(void)
{
	int listener = bound_socket(server_address(AF_INET), SOCK_STREAM);

	IN_CHILD(OK(listen(listener, 64)); echo_in_children(listener));
	WAIT_UNTIL(get_option(listener, SOL_SOCKET, SO_ACCEPTCONN));
	return local_name(listener);
}

static void use_sockets(union address address, bool moves)
{
	struct endpoint *end = endpoint_of(dial(address));

	ask(end, 1);
	if (moves)
		move_echoed(end->fd);
}

/* The first move loads libibverbs and starts the threads. */
static void fork_during_first_move(union address address, int pause_ms)
{
	struct task *mover = task_start(keep_busy_until_moved, dial(address));
	pid_t children[30];
	int count = 0;

	do {
		usleep(1000 * pause_ms);
		children[count] = IN_CHILD(use_sockets(address, count % 8 == 4));
	} while (++count < COUNT(children) && !mover->done);
	OK(task_finish(mover));
	while (count--)
		OK(reap(children[count]));
}

CASE(children_that_are_forked_during_the_first_move_are_sound)
{
	union address address = start_echo_server();

	OK(reap(IN_CHILD(fork_during_first_move(address, 25))));
}

static int first_connection;

static void move_on_another_thread(void)
{
	OK(task_finish(task_start(keep_busy_until_moved, first_connection)));
}

/* libc runs no handler that is registered after a fork has begun. */
CASE(so_is_one_whose_fork_began_before_the_move)
{
	union address address = start_echo_server();

	first_connection = dial(address);
	OK(pthread_atfork(move_on_another_thread, NULL, NULL));
	OK(reap(IN_CHILD(move_echoed(dial(address)))));
}

CASE(so_is_one_whose_fork_ran_no_handlers)
{
	union address address = start_echo_server();

	move_echoed(dial(address));

	pid_t child = _Fork();

	if (!child) {
		move_echoed(dial(address));
		_exit(0);
	}
	OK(reap(child));
}

static long ask_for_ever(int fd)
{
	struct endpoint *end = endpoint_of(fd);

	for (;;)
		ask(end, 1);
	return 0;
}

static void exit_among_threads(union address address)
{
	int busy = dial(address), idle = dial(address);

	move_echoed(busy);
	move_echoed(idle);
	task_start(ask_for_ever, busy);
	task_block(receive_byte, idle);
	task_block(poll_for_input, idle);
	task_block(wait_on_set, set_of(idle, EPOLLIN));
}

static long echo_until_cut_off(int fd)
{
	char bytes[MESSAGE];
	ssize_t got;

	while ((got = read(fd, bytes, sizeof(bytes))) > 0)
		send(fd, bytes, got, MSG_NOSIGNAL);
	return got;
}

CASE(a_process_exits_while_its_threads_are_in_calls)
{
	int listener = open_listener();
	pid_t child = IN_CHILD(exit_among_threads(local_name(listener)));
	struct task *busy = task_start(echo_until_cut_off, take(listener));
	struct task *idle = task_start(echo_until_cut_off, take(listener));

	OK(reap(child));
	CHECK(!task_finish(busy) || errno == ECONNRESET);
	OK(task_finish(idle));
}
