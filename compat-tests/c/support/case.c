#include "case.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_CASES = 512, EXIT_SKIPPED = 77 };

static struct test_case cases[MAX_CASES];
static int case_count;

const struct test_case *case_at(int index)
{
	return index < case_count ? &cases[index] : NULL;
}

void case_register(const char *name, void (*body)(void))
{
	CHECK(case_count < MAX_CASES);
	cases[case_count].name = name;
	cases[case_count++].body = body;
}

void case_fail(const char *file, int line, const char *format, ...)
{
	int error = errno;
	va_list arguments;

	fprintf(stderr, "%s:%d: failed: ", file, line);
	va_start(arguments, format);
	vfprintf(stderr, format, arguments);
	va_end(arguments);
	fprintf(stderr, " (errno: %s)\n", strerror(error));
	_exit(EXIT_FAILURE);
}

void case_skip(const char *reason)
{
	fprintf(stderr, "skipped: %s\n", reason);
	_exit(EXIT_SKIPPED);
}

void case_check_equal(const char *file, int line, const char *what, long long actual,
		      long long expected)
{
	if (actual != expected)
		case_fail(file, line, "%s is %lld, not %lld", what, actual, expected);
}

void case_check_errno(const char *file, int line, const char *what, long long result, int expected)
{
	if (result != -1 || errno != expected)
		case_fail(file, line, "%s gave %lld, not -1 with \"%s\"", what, result,
			  strerror(expected));
}

const char *case_setting(const char *name)
{
	const char *value = getenv(name);

	if (!value) {
		fprintf(stderr, "%s is not set\n", name);
		case_skip("this machine lacks what the case needs");
	}
	return value;
}

int main(int argc, char **argv)
{
	const char *wanted = argc == 2 ? argv[1] : "";
	int listing = !strcmp(wanted, "--list");

	setvbuf(stdout, NULL, _IOLBF, 0);
	for (int i = 0; i < case_count; i++) {
		if (listing) {
			puts(cases[i].name);
		} else if (!strcmp(wanted, cases[i].name)) {
			cases[i].body();
			return EXIT_SUCCESS;
		}
	}
	if (!listing)
		fprintf(stderr, "usage: %s --list | CASE\n", argv[0]);
	return listing ? EXIT_SUCCESS : 2;
}
