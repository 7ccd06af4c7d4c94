/* What these print must be the same with the preload as without. */
#include <sys/stat.h>
#include <sys/time.h>

#include "preload/transcript.h"
#include "support/transport.h"

CASE(each_call_may_come_first_in_a_constructor)
{
	/* The constructor of transcript.c has printed the rest. */
	puts("main is reached");
}

CASE(calls_in_a_process_without_rdma)
{
	struct stat tasks;

	transcribe_calls();
	OK(stat("/proc/self/task", &tasks));
	printf("%ld threads\n", (long)tasks.st_nlink - 2);
}

static void transcribe_on_signal(int number)
{
	(void)number;
	transcribe_calls();
}

CASE(calls_beside_an_rdma_connection)
{
	struct pair pair = open_moved_pair();

	set_of(pair.server, EPOLLIN);
	transcribe_calls();
	CHECK(talks(pair.client, pair.server));
}

CASE(calls_in_a_handler_that_interrupts_an_rdma_call)
{
	struct pair pair = open_moved_pair();
	struct task *receiver = task_block(receive_byte, pair.server);

	OK(sigaction(SIGUSR2, &(struct sigaction){ .sa_handler = transcribe_on_signal }, NULL));
	OK(pthread_kill(receiver->thread, SIGUSR2));
	CHECK_ERRNO(task_finish(receiver), EINTR);
	CHECK(talks(pair.client, pair.server));
}

CASE(calls_after_vfork)
{
	struct pair pair = open_moved_pair();
	pid_t child = vfork();

	if (!child) {
		if (dup2(STDERR_FILENO, pair.client) < 0 || close(pair.server) || close(pair.listener))
			_exit(1);
		transcribe_calls();
		closefrom(3);
		execl("/bin/echo", "echo", "one", "two", "three", "four", "five", "six", NULL);
		_exit(1);
	}
	OK(reap(child));
	CHECK(talks(pair.client, pair.server));
	pair = pair_of(pair.listener, tcp_socket());
	move_pair(pair.client, pair.server);
}

CASE(low_numbers_stay_the_programs)
{
	struct pair first = open_moved_pair(), second = pair_of(first.listener, tcp_socket());
	int next = dup(STDOUT_FILENO);

	printf("%d %d %d %d %d %d\n", first.listener, first.client, first.server, second.client,
	       second.server, next);
	for (int fd = next + 1; fd < 64; fd++)
		CHECK_EQ(dup2(next, fd), fd);
	CHECK(talks(first.client, first.server) && talks(second.client, second.server));
}

CASE(closing_every_other_descriptor_breaks_nothing)
{
	struct pair pair = open_moved_pair();
	int closed = 0;

	for (int fd = pair.server + 1; fd < 1024; fd++)
		closed += !close(fd);
	printf("%d were open\n", closed);
	OK(close_range(pair.server + 1, ~0U, 0));
	closefrom(pair.server + 1);
	CHECK(talks(pair.client, pair.server));
	pair = pair_of(pair.listener, tcp_socket());
	move_pair(pair.client, pair.server);
}

CASE(a_set_without_rdma_members_is_the_kernels)
{
	struct pair pair = open_moved_pair();
	int ends[2];
	char command[128];

	OK(pipe(ends));
	set_of(pair.server, EPOLLIN);
	snprintf(command, sizeof(command), "grep -o 'tfd.*data: *[0-9a-f]*' /proc/%d/fdinfo/%d",
		 getpid(), set_of(ends[0], EPOLLIN));
	OK(system(command));
}

static void exit_at_once(int number)
{
	_exit(number == SIGALRM ? 7 : 1);
}

static void stream_until_alarm(int microseconds)
{
	struct pair pair = open_moved_pair();
	char byte = 0;

	signal(SIGALRM, exit_at_once);
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = microseconds }, NULL));
	while (write(pair.client, &byte, 1) == 1 && read(pair.server, &byte, 1) == 1)
		free(malloc(1 << 16));
}

CASE(a_handler_may_exit_in_the_middle_of_a_call)
{
	pid_t children[3];

	for (int i = 0; i < COUNT(children); i++)
		children[i] = IN_CHILD(stream_until_alarm(20000 + 1234 * i));
	for (int i = 0; i < COUNT(children); i++)
		printf("status %x\n", reap(children[i]));
}

static long converse(int listener)
{
	struct pair pair = pair_of(listener, tcp_socket());

	move_pair(pair.client, pair.server);
	return printf("they talk: %d\n", talks(pair.client, pair.server));
}

CASE(a_process_ends_with_its_last_thread)
{
	printf("status %x\n", reap(IN_CHILD(task_start(converse, open_listener()); pthread_exit(NULL))));
}
