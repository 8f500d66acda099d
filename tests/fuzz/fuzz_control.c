/* Requests and replies of the control socket: what parses must survive being sent again. */
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "lib/steer/message.h"
#include "tests/fuzz/fuzz.h"

static bool same(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static void resend_request(const struct steer_request *request)
{
    struct steer_request again;
    char *line = steer_request_format(request, NULL);
    if (!line || steer_request_parse(line, strcspn(line, "\n"), &again, NULL) < 0 ||
        again.verb != request->verb || !same(again.key, request->key) ||
        !same(again.value, request->value) || !same(again.directory, request->directory) ||
        again.more_count != request->more_count)
        abort();
    for (size_t i = 0; i < again.more_count; i++)
        if (!same(again.more[i].key, request->more[i].key) ||
            !same(again.more[i].value, request->more[i].value))
            abort();
    free(line);
}

static void resend_reply(const char *text, const char *original)
{
    char *reply = steer_reply_format(ERROR_NONE, text, NULL);
    if (!same(reply, original))
        abort();
    free(reply);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *bytes = calloc(size + 1, 1);
    if (!bytes)
        abort();
    memcpy(bytes, data, size);
    struct error err;
    const char *text = steer_reply_parse(bytes, size, &err);
    if (text)
        resend_reply(text, bytes);
    const char *newline = memchr(bytes, '\n', size);
    struct steer_request request;
    if (newline && steer_request_parse(bytes, (size_t)(newline - bytes), &request, &err) == 0)
        resend_request(&request);
    free(bytes);
    return 0;
}
