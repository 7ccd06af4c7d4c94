#include "said.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static int log_file = -1;

void said_start(const char *level)
{
	log_file = memfd_create("log", MFD_CLOEXEC);
	CHECK(log_file >= 0);
	setenv("RDMACM_LOG", level, 1);
	setenv("RDMACM_LOG_FILE", formatted("/proc/self/fd/%d", log_file), 1);
}

const char *said_in(int file)
{
	static char text[1 << 16];
	ssize_t length = read(file, text, sizeof(text) - 1);

	CHECK(length >= 0);
	text[length] = '\0';
	fputs(text, stdout);
	for (const char *at = text; *at; at++) {
		CHECK(isprint((unsigned char)*at) || *at == '\n');
		if (at == text || at[-1] == '\n')
			CHECK(!strncmp(at, "rdmacm", strlen("rdmacm")));
	}
	CHECK(!length || text[length - 1] == '\n');
	return text;
}

const char *said_text(void)
{
	return said_in(log_file);
}

void said_check(const char *file, int line, bool is_one_line, const char *text, ...)
{
	const char *part;
	va_list parts;

	if (is_one_line && (!*text || strchr(text, '\n')[1]))
		case_fail(file, line, "not exactly one line was written");
	va_start(parts, text);
	while ((part = va_arg(parts, const char *))) {
		text = strstr(text, part);
		if (!text)
			case_fail(file, line, "the log lacks \"%s\"", part);
		text += strlen(part);
	}
	va_end(parts);
}

const char *formatted(const char *format, ...)
{
	static char pool[8][256];
	static unsigned used;
	char *text = pool[used++ % 8];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(pool[0]), format, arguments);
	va_end(arguments);
	return text;
}
