#include "listed.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "case.h"

/* The command's output, and each object that is cut from it, stay until the case ends. */
static char *kept(const char *text, size_t length)
{
	static char room[1 << 23];
	static size_t used;
	char *copy = room + used;

	CHECK((used += length + 1) <= sizeof(room));
	return memcpy(copy, text, length);
}

const char *command_output(int status, const char *format, ...)
{
	static char text[1 << 20];
	char line[512] = "exec env -u LD_PRELOAD -u LD_AUDIT \"$COMPAT_COMMAND\" 2>&1 ";
	size_t start = strlen(line);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line + start, sizeof(line) - start, format, arguments);
	va_end(arguments);

	FILE *command = popen(line, "r");

	CHECK(command);

	size_t length = fread(text, 1, sizeof(text), command);

	printf("$ rdmacm %s\n%.*s", line + start, (int)(length < 4000 ? length : 4000), text);
	fflush(stdout);

	int ending = pclose(command);

	CHECK(WIFEXITED(ending));
	CHECK_EQ(WEXITSTATUS(ending), status);
	return kept(text, length);
}

const char *listing_of(pid_t pid)
{
	return command_output(0, "ss -p %d --json", pid);
}

const char *summary_of(pid_t pid)
{
	return command_output(0, "ss -p %d --summary --json", pid);
}

/* A listing's objects hold no others. */
static const char *next_object(const char **rest)
{
	const char *start = strchr(*rest, '{'), *end = start ? strchr(start, '}') : NULL;

	if (!end)
		return NULL;
	*rest = end;
	return kept(start, end + 1 - start);
}

int count_with(const char *listing, const char *text)
{
	int count = 0;

	for (const char *object; (object = next_object(&listing));)
		count += !!strstr(object, text);
	return count;
}

const char *object_with(const char *listing, const char *text)
{
	const char *object;

	CHECK_EQ(count_with(listing, text), 1);
	while (!strstr(object = next_object(&listing), text))
		;
	return object;
}

static const char *value_in(const char *object, const char *key)
{
	char name[64];
	int length = snprintf(name, sizeof(name), "\"%s\":", key);
	const char *found = strstr(object, name);

	if (found)
		return found + length;
	FAIL("no %s in %s", name, object);
}

const char *object_at(const char *listing, const char *end, int port)
{
	for (const char *object; (object = next_object(&listing));) {
		const char *address = value_in(object, end) + 1;
		const char *colon = memrchr(address, ':', strcspn(address, "\""));

		if (colon && atoi(colon + 1) == port && !has_text(object, "state", "listening"))
			return object;
	}
	FAIL("no connection has port %d at its %s end", port, end);
}

long long number_in(const char *object, const char *key)
{
	const char *value = value_in(object, key);
	char *end;
	long long number = strtoll(value, &end, 10);

	CHECK(end != value);
	return number;
}

bool has_text(const char *object, const char *key, const char *text)
{
	const char *value = value_in(object, key);

	if (!text)
		return !strncmp(value, "null", 4);
	return *value == '"' && !strncmp(value + 1, text, strlen(text)) && value[strlen(text) + 1] == '"';
}
