/* A signal handler may call what POSIX allows it to, whatever call it has interrupted. */
#include <setjmp.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "support/transport.h"

/* The handler's. The other end of each connection here echoes. */
static struct endpoint *handlers_end;
static union address echo_address;
static volatile sig_atomic_t handled;

static void *run_echo(void *argument)
{
	int fd = (intptr_t)argument;
	char bytes[1 << 14];
	ssize_t got;

	while ((got = read(fd, bytes, sizeof(bytes))) > 0 && send(fd, bytes, got, MSG_NOSIGNAL) == got)
		;
	OK(close(fd));
	return NULL;
}

static void serve(int listener)
{
	for (pthread_t thread;; OK(pthread_detach(thread)))
		OK(pthread_create(&thread, NULL, run_echo, (void *)(intptr_t)accept(listener, NULL, NULL)));
}

static void start_server(void)
{
	int listener = open_listener();

	echo_address = local_name(listener);
	IN_CHILD(serve(listener));
	OK(close(listener));
}

static struct endpoint *dial_echo(void)
{
	if (!echo_address.any.sa_family)
		start_server();
	return endpoint_of(dial(echo_address));
}

static struct endpoint *moved_end(struct endpoint *end)
{
	return moved((struct connection){ end, NULL }).client;
}

static void (*work_of_handler)(void);

static void alarm_in(int microseconds)
{
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = microseconds }, NULL));
}

/* The timer is set after the work, so that a slow machine still gets on with the program. */
static void on_alarm(int)
{
	int error = errno;

	work_of_handler();
	handled++;
	alarm_in(300 + handled * 7919 % 2500);
	errno = error;
}

static void start_alarms(void (*work)(void))
{
	work_of_handler = work;
	OK(sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm, .sa_flags = SA_RESTART }, NULL));
	alarm_in(1000);
}

static void stop_alarms(void)
{
	signal(SIGALRM, SIG_IGN);
}

enum { SIGNALS = 300 };

static void ask_in_handler(void)
{
	put(handlers_end, MESSAGE);
	CHECK_EQ(poll(&(struct pollfd){ handlers_end->fd, POLLIN, 0 }, 1, -1), 1);
	get(handlers_end, MESSAGE);
}

CASE(a_handler_uses_another_connection)
{
	struct endpoint *own = moved_end(dial_echo());

	handlers_end = moved_end(dial_echo());
	start_alarms(ask_in_handler);
	while (handled < SIGNALS)
		ask(own, 1);
	stop_alarms();
	moved_end(handlers_end);
}

static void allocate_a_while(void)
{
	static void *volatile blocks[16];

	for (int i = 0; i < COUNT(blocks); i++) {
		free(blocks[i]);
		blocks[i] = malloc(2000 + (handled + i) * 613 % 50000);
	}
}

CASE(a_connection_moves_in_a_handler_that_interrupts_malloc)
{
	handlers_end = dial_echo();
	/* With a second thread, malloc takes its locks. */
	task_start(poll_for_input, dial_echo()->fd);
	ask(handlers_end, 1);
	start_alarms(ask_in_handler);
	while (handled < SIGNALS)
		allocate_a_while();
	stop_alarms();
	/* No thread can be started in a handler, so another connection does that. */
	moved_end(dial_echo());
	start_alarms(ask_in_handler);
	for (long give_up = now_ms() + PATIENCE_MS;; CHECK(now_ms() < give_up)) {
		size_t before = tcp_bytes_written(handlers_end->fd);

		for (int until = handled + SIGNALS / 3; handled < until;)
			allocate_a_while();
		if ((tcp_bytes_written(handlers_end->fd) == before) == on_rdma)
			break;
	}
	stop_alarms();
}

static void put_in_handler(void)
{
	put(handlers_end, MESSAGE);
}

CASE(a_handler_writes_to_the_connection_that_is_being_read)
{
	handlers_end = dial_echo();
	ask(handlers_end, 1);
	start_alarms(put_in_handler);
	/* The connection moves meanwhile. */
	for (long give_up = now_ms() + PATIENCE_MS;; CHECK(now_ms() < give_up)) {
		size_t before = tcp_bytes_written(handlers_end->fd);

		get(handlers_end, SIGNALS * MESSAGE);
		if ((tcp_bytes_written(handlers_end->fd) == before) == on_rdma)
			break;
	}
	stop_alarms();
}

static void get_in_handler(void)
{
	char bytes[1 << 14];
	ssize_t got = recv(handlers_end->fd, bytes, sizeof(bytes), MSG_DONTWAIT);

	CHECK(got > 0 ? !memcmp(bytes, pattern(handlers_end->received), got) : errno == EAGAIN);
	handlers_end->received += got > 0 ? got : 0;
}

CASE(a_handler_reads_from_the_connection_that_is_being_written)
{
	handlers_end = moved_end(dial_echo());
	start_alarms(get_in_handler);
	while (handled < SIGNALS)
		put(handlers_end, MESSAGE);
	stop_alarms();
	get(handlers_end, in_flight(handlers_end, handlers_end));
}

static void connect_and_close_in_handler(void)
{
	struct endpoint end = { .fd = dial(echo_address) };

	ask(&end, 1);
	CHECK(!close(dup(handlers_end->fd)) && !close(end.fd));
}

CASE(a_handler_makes_and_closes_sockets)
{
	handlers_end = moved_end(dial_echo());
	start_alarms(connect_and_close_in_handler);
	while (handled < 40)
		ask(handlers_end, 1);
	stop_alarms();
}

static void fork_in_handler(void)
{
	int status = -1;
	pid_t child = _Fork();

	if (!child)
		_exit(close(handlers_end->fd));
	CHECK(waitpid(child, &status, 0) == child && !status);
}

CASE(a_handler_forks)
{
	handlers_end = moved_end(dial_echo());
	start_alarms(fork_in_handler);
	while (handled < 15)
		ask(handlers_end, 1);
	stop_alarms();
}

static int forks_to_interrupt;

static void raise_if_wanted(void)
{
	if (forks_to_interrupt && forks_to_interrupt--)
		raise(SIGUSR2);
}

static void register_first(void)
{
	OK(pthread_atfork(NULL, raise_if_wanted, NULL));
}

/* So the signal comes when a real one would: after the system call, and before the preload's handler. */
static __attribute__((used, section(".preinit_array"))) void (*const at_start)(void) = register_first;

static void fork_and_reap(int)
{
	OK(reap(IN_CHILD(_exit(0))));
}

CASE(a_handler_forks_in_the_middle_of_a_fork)
{
	signal(SIGUSR2, fork_and_reap);
	forks_to_interrupt = 1;
	for (int i = 0; i < 3; i++)
		fork_and_reap(0);
	OK(forks_to_interrupt);
	moved_end(dial_echo());
}

static void close_in_handler(void)
{
	stop_alarms();
	OK(close(handlers_end->fd));
}

CASE(a_handler_closes_the_connection_that_is_in_use)
{
	for (int round = 0; round < 4; round++) {
		struct pair pair = open_moved_pair();
		size_t sent = 0;

		handlers_end = endpoint_of(pair.client);
		start_alarms(close_in_handler);
		while (send(pair.client, pattern(sent), 10, 0) == 10)
			sent += 10;
		CHECK_EQ(errno, EBADF);
		CHECK(receives_pattern(pair.server, sent));
		OK(next_receive(pair.server));
	}
}

static sigjmp_buf jump_target;

static void jump(int)
{
	handled++;
	siglongjmp(jump_target, 1);
}

static long send_last_word(int fd)
{
	return write(fd, "!", 1);
}

/* A jump loses the call's result, so only zeros are sent, until a last word marks the end. */
static void check_works_after_interruptions(int fd)
{
	char bytes[1 << 14];
	ssize_t got;
	struct task *sender = task_start(send_last_word, fd);

	do
		CHECK((got = read(fd, bytes, sizeof(bytes))) > 0);
	while (bytes[got - 1] != '!');
	CHECK_EQ(task_finish(sender), 1);
	move_echoed(fd);
}

static void check_jumps(long (*call)(int fd))
{
	int fd = moved_end(dial_echo())->fd, state;

	signal(SIGALRM, jump);
	sigsetjmp(jump_target, 1);
	if (handled < 100) {
		alarm_in(200 + handled * 7919 % 4000);
		for (;;)
			call(fd);
	}
	CHECK(!pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, &state) && state == PTHREAD_CANCEL_ENABLE);
	check_works_after_interruptions(fd);
}

static long exchange_zeros(int fd)
{
	char bytes[4096] = "";

	return write(fd, bytes, MESSAGE) + read(fd, bytes, sizeof(bytes));
}

static long send_many_zeros(int fd)
{
	static const char zeros[200000];

	return write(fd, zeros, sizeof(zeros));
}

CASE(a_handler_jumps_out_of_a_blocked_receive)
{
	check_jumps(receive_byte);
}

CASE(a_handler_jumps_out_of_poll)
{
	check_jumps(poll_for_input);
}

CASE(a_handler_jumps_out_of_busy_calls)
{
	check_jumps(exchange_zeros);
}

CASE(a_handler_jumps_out_of_a_long_send)
{
	check_jumps(send_many_zeros);
}

static long exchange_for_ever(int fd)
{
	while (exchange_zeros(fd) > 0)
		;
	return -1;
}

CASE(threads_are_cancelled_in_each_call)
{
	long (*const waits[])(int) = { receive_byte, poll_for_input, select_for_input };
	int fd = moved_end(dial_echo())->fd;

	for (int i = 0; i < COUNT(waits); i++)
		task_cancel(task_block(waits[i], fd));
	task_cancel(task_block(wait_on_set, set_of(fd, EPOLLIN)));
	for (int i = 0; i < 30; i++) {
		struct task *busy = task_start(exchange_for_ever, fd);

		usleep(i * 7919 % 10000);
		task_cancel(busy);
	}
	check_works_after_interruptions(fd);
}

CASE(a_receive_is_restarted_or_interrupted_as_the_handler_asks)
{
	struct endpoint *end = dial_echo();

	for (int has_moved = 0; has_moved < 2; has_moved++) {
		struct task *reader = task_block(receive_byte, end->fd);

		task_restart(reader);
		put(end, 1);
		CHECK_EQ(task_finish(reader), 1);
		end->received++;
		CHECK_ERRNO(task_interrupt(task_block(receive_byte, end->fd), 0), EINTR);
		CHECK_ERRNO(task_interrupt(task_block(poll_for_input, end->fd), SA_RESTART), EINTR);
		set_timeout(end->fd, SO_RCVTIMEO, PATIENCE_MS);
		CHECK_ERRNO(task_interrupt(task_block(receive_byte, end->fd), SA_RESTART), EINTR);
		set_timeout(end->fd, SO_RCVTIMEO, 0);
		moved_end(end);
	}
}

CASE(the_preload_takes_no_signal_and_changes_no_handler)
{
	struct sigaction before[NSIG] = { 0 }, after;
	sigset_t all, mask;

	for (int number = 1; number < NSIG; number++)
		sigaction(number, NULL, &before[number]);
	moved_end(dial_echo());
	for (int number = 1; number < NSIG; number++)
		CHECK(sigaction(number, NULL, &after) || after.sa_handler == before[number].sa_handler);
	CHECK(!sigfillset(&all) && !sigprocmask(SIG_BLOCK, &all, &mask));
	CHECK(!sigismember(&mask, SIGTERM));
	/* Any thread that took this would end the process. */
	OK(kill(getpid(), SIGTERM));
	usleep(QUIET_MS * 1000);
	CHECK_EQ(sigtimedwait(&all, NULL, &(struct timespec){ 0 }), SIGTERM);
}
