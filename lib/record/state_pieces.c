#include "lib/record/state_pieces.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/pipeline/saved_state.h"

char *state_pieces_text(const struct generation *generation)
{
    char *text = NULL;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    if (!out)
        return NULL;
    for (struct state_piece piece = {0}; saved_state_next(generation, &piece);)
        fprintf(out, "%s%s:%zu", piece.offset ? " " : "", piece.name, piece.size);
    if (fclose(out) == 0)
        return text;
    free(text);
    return NULL;
}

/* A file without the card has the pieces that 0.2.0 had. In format 1 the later ones are left out.
 */
static bool convert_unnamed(const struct telemetry_record *record,
                            const struct generation *generation, float *state)
{
    size_t taken = 0;
    for (struct state_piece piece = {0}; saved_state_next(generation, &piece);) {
        size_t left = record->state_size - taken;
        if (piece.added || (left == 0 && record->file->version == 1))
            continue;
        if (piece.size > left)
            return false;
        memcpy(state + piece.offset, record->state + taken, piece.size * sizeof *state);
        taken += piece.size;
    }
    return taken == record->state_size;
}

/* A piece that the generation lacks is passed over. */
static bool convert_named(const struct telemetry_record *record,
                          const struct generation *generation, float *state)
{
    size_t taken = 0;
    for (char *name = record->file->state_pieces, *end; *name; name = end + strspn(end, " ")) {
        size_t length = strcspn(name, ":");
        if (!name[length])
            return false;
        size_t size = strtoul(name + length + 1, &end, 10);
        if (size > record->state_size - taken)
            return false;
        for (struct state_piece piece = {0}; saved_state_next(generation, &piece);) {
            if (strlen(piece.name) != length || strncmp(piece.name, name, length) != 0)
                continue;
            if (piece.size != size)
                return false;
            memcpy(state + piece.offset, record->state + taken, size * sizeof *state);
        }
        taken += size;
    }
    return taken == record->state_size;
}

bool state_pieces_convert(const struct telemetry_record *record,
                          const struct generation *generation, float *state)
{
    return record->state && (record->file->state_pieces ? convert_named : convert_unnamed)(
                                record, generation, state);
}
