/* The verdicts of "rdmacm doctor" that need the stand-in for ibacm. */
#include <stdio.h>
#include <stdlib.h>

#include "ibacm.h"
#include "said.h"

static const char *diagnosis(void)
{
	static char text[1 << 14];
	FILE *doctor = popen("exec \"$COMPAT_COMMAND\" doctor", "r");

	CHECK(doctor);
	text[fread(text, 1, sizeof(text) - 1, doctor)] = '\0';
	fputs(text, stdout);

	int status = pclose(doctor);

	CHECK_EQ(status, 0);
	return text;
}

CASE(ibacm_is_suspended_answers_or_has_stopped)
{
	/* The command finds the library for itself. */
	unsetenv("LD_PRELOAD");
	unsetenv("LD_AUDIT");
	ibacm_start(IBACM_UNIX, NULL);
	CHECK_TEXT(diagnosis(), "warn  ibacm", "timed out; restart ibacm");
	ibacm_behave(ibacm_answer);
	CHECK_TEXT(diagnosis(), "ok    ibacm          it answers");
	ibacm_stop();
	CHECK_TEXT(diagnosis(), "warn  ibacm          it has stopped", "restart ibacm");
}
