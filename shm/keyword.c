#include "shm/keyword.h"

#include <string.h>

#include "shm/mapping.h"

static struct milk_keyword *slots(const struct stream *stream)
{
    return stream_section(stream, SECTION_KEYWORDS);
}

bool keyword_at(const struct stream *stream, size_t slot, struct keyword *keyword)
{
    if (slot >= stream->file.format.keywords)
        return false;
    struct milk_keyword stored = slots(stream)[slot];
    if (!stored.name[0] || (stored.type != KEYWORD_INTEGER && stored.type != KEYWORD_REAL &&
                            stored.type != KEYWORD_TEXT))
        return false;
    /*
     * In the file, a string that fills its field has no NUL. Each field of struct keyword is one
     * byte longer, so zeroing it first ends every string.
     */
    memset(keyword, 0, sizeof *keyword);
    keyword->type = (enum keyword_type)stored.type;
    memcpy(keyword->name, stored.name, sizeof stored.name);
    memcpy(keyword->text, stored.value, sizeof stored.value);
    memcpy(keyword->comment, stored.comment, sizeof stored.comment);
    return true;
}

/* The slot with that name, or else the first unused one, which may be past the end. */
static size_t find_slot(const struct stream *stream, const char *name, struct keyword *keyword)
{
    size_t slot = 0;
    while (keyword_at(stream, slot, keyword) && strcmp(keyword->name, name) != 0)
        slot++;
    return slot;
}

bool keyword_find(const struct stream *stream, const char *name, struct keyword *keyword)
{
    return keyword_at(stream, find_slot(stream, name, keyword), keyword);
}

int keyword_set(struct stream *stream, const struct keyword *keyword, struct error *err)
{
    if (!stream->writable)
        return fail_input(err, "stream '%s' is open for reading only", stream->info.name);
    if (!keyword->name[0])
        return fail_input(err, "stream '%s': a keyword needs a name", stream->info.name);
    struct keyword other;
    size_t slot = find_slot(stream, keyword->name, &other);
    if (slot >= stream->file.format.keywords)
        return fail_input(err, "stream '%s' has no free slot for the keyword %s", stream->info.name,
                          keyword->name);
    struct milk_keyword *stored = &slots(stream)[slot], made;
    memset(&made, 0, sizeof made);
    made.type = (char)keyword->type;
    made.count = stored->count;
    memcpy(made.name, keyword->name, strnlen(keyword->name, sizeof made.name));
    memcpy(made.comment, keyword->comment, strnlen(keyword->comment, sizeof made.comment));
    memcpy(made.value, keyword->text,
           keyword->type == KEYWORD_TEXT ? strnlen(keyword->text, sizeof made.value)
                                         : sizeof keyword->integer);
    memcpy(stored, &made, sizeof made);
    return 0;
}
