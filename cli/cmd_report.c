#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/command.h"

struct options {
    const char *start, *end, *modes;
    bool json;
};

static const struct flag flags[] = {
    {"start", FLAG_TEXT, offsetof(struct options, start), "TIME",
     .help = "seconds into the recording, or a time like 2027-01-14T05:30 [the beginning]"},
    {"end", FLAG_TEXT, offsetof(struct options, end), "TIME", .help = "the same [the end]"},
    {"modes", FLAG_TEXT, offsetof(struct options, modes), "LIST",
     .help = "modes to show singly, as in 0,1,20 [the one with the largest residual]"},
    {"json", FLAG_SWITCH, offsetof(struct options, json), .help = "print JSON"},
    {0},
};

/* With -c, Python would also look for modules in the working directory. */
static const char script[] =
    "import sys\n"
    "sys.path[:] = filter(None, sys.path)\n"
    "try:\n"
    "    from aortc._report_command import main\n"
    "except ImportError as error:\n"
    "    sys.exit(f'aortc report: {sys.executable}: {error}; install the Python package aortc "
    "there, or name another Python in AORTC_PYTHON')\n"
    "sys.exit(main(*sys.argv[1:]))\n";

static int run(const struct invocation *call, struct error *err)
{
    const struct options *options = call->options;
    const char *python = getenv("AORTC_PYTHON");
    if (!python || !*python)
        python = "python3";
    execlp(python, python, "-c", script, call->operands[0], call->operands[1], options->start,
           options->end, options->modes, options->json ? "json" : "", (char *)NULL);
    return fail_runtime(err, "cannot run %s: %s; install Python, or name it in AORTC_PYTHON",
                        python, strerror(errno));
}

const struct command cmd_report = {
    .name = "report",
    .summary = "Draw a night's report from a recording",
    .operands = "RECORDING OUT.png",
    .details = "Shows the residual, r0, the Strehl ratio, opens, changes of matrix and clipping\n"
               "against time, reading the recording a piece at a time. Then come spectra and\n"
               "mirrors for the piece with the most closed frames. OUT may also end in .pdf or\n"
               ".svg.\n"
               "\n"
               "This needs the Python package aortc, in python3 or in the Python that\n"
               "AORTC_PYTHON names.",
    .example = "aortc report ao-20270114T031500Z night.png --modes 0,1",
    .min_operands = 2,
    .max_operands = 2,
    .flags = flags,
    .defaults = &(struct options){"", "", "", false},
    .options_size = sizeof(struct options),
    .run = run,
};
