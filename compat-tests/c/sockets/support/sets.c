#include "sets.h"

int new_set(void)
{
	int set = net.epoll_create1(0);

	CHECK(set >= 0);
	return set;
}

int set_of(int fd, uint32_t events)
{
	int set = new_set();

	OK(control(set, EPOLL_CTL_ADD, fd, events));
	return set;
}

int control(int set, int operation, int fd, uint32_t events)
{
	return net.epoll_ctl(set, operation, fd, &(struct epoll_event){ events, { .fd = fd } });
}

uint32_t next_events(int set, int fd)
{
	struct epoll_event events[4];
	long began = now_ms();

	CHECK_EQ(net.epoll_wait(set, events, COUNT(events), PATIENCE_MS), 1);
	CHECK(now_ms() - began < PATIENCE_MS);
	CHECK_EQ(events[0].data.fd, fd);
	return events[0].events;
}

bool stays_quiet(int set)
{
	struct epoll_event event;

	return !net.epoll_wait(set, &event, 1, QUIET_MS);
}
