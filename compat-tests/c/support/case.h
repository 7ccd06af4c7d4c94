/*
 * A test program is a set of named cases, each run in a process of its own:
 *
 *   PROGRAM --list    prints the names
 *   PROGRAM NAME      exits 0 (passed), 1 (failed) or 77 (skipped)
 */
#ifndef COMPAT_CASE_H
#define COMPAT_CASE_H

#include <errno.h>

#define CASE(name)                                                     \
	static void case_##name(void);                                 \
	static void __attribute__((constructor)) register_##name(void) \
	{                                                              \
		case_register(#name, case_##name);                     \
	}                                                              \
	static void case_##name(void)

#define FAIL(...) case_fail(__FILE__, __LINE__, __VA_ARGS__)

#define CHECK(condition) ((condition) ? (void)0 : FAIL("%s", #condition))

#define CHECK_EQ(actual, expected) \
	case_check_equal(__FILE__, __LINE__, #actual, (long long)(actual), (long long)(expected))

/* The call returns -1 and sets errno to `expected`. */
#define CHECK_ERRNO(call, expected) \
	(errno = 0, case_check_errno(__FILE__, __LINE__, #call, (long long)(call), (expected)))

struct test_case {
	const char *name;
	void (*body)(void);
};

/* NULL past the last. */
const struct test_case *case_at(int index);
void case_register(const char *name, void (*body)(void));
_Noreturn void case_fail(const char *file, int line, const char *format, ...)
	__attribute__((format(printf, 3, 4)));
_Noreturn void case_skip(const char *reason);
void case_check_equal(const char *file, int line, const char *what, long long actual,
		      long long expected);
void case_check_errno(const char *file, int line, const char *what, long long result, int expected);

/*
 * A fact about the machine, from the harness; the case is skipped where there is none.
 *
 *   COMPAT_SERVER_ADDR, COMPAT_CLIENT_ADDR     two IPv4 addresses of the RDMA interface
 *   COMPAT_SERVER_ADDR6, COMPAT_CLIENT_ADDR6   likewise for IPv6
 *   COMPAT_NETDEV, COMPAT_DEVICE               its names, such as eth0 and rxe0
 *   COMPAT_DISPOSABLE                          set where a case may reconfigure the machine
 */
const char *case_setting(const char *name);

#endif
