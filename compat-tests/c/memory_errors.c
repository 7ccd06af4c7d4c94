/* Errors that happen in the library's own code, to show that the sanitizer catches them. */
#include <stdlib.h>

#include <rdma/rsocket.h>

#include "case.h"
#include "child.h"

/* The library reads and writes the length. */
static void get_option(socklen_t *length)
{
	int type, fd = rsocket(AF_INET, SOCK_STREAM, 0);

	CHECK(fd >= 0);
	rgetsockopt(fd, SOL_SOCKET, SO_TYPE, &type, length);
}

CASE(overflow)
{
	socklen_t *length = calloc(1, sizeof(*length));

	CHECK(length);
	get_option(length + 1);
	free(length);
}

CASE(overflow_in_a_child_that_nobody_checks)
{
	child_succeeds(case_overflow);
}
