/*
 * A file names the pieces of its states, so that a release which keeps more state than the file's
 * can still replay it. For control threads.
 */
#ifndef LIB_RECORD_STATE_PIECES_H
#define LIB_RECORD_STATE_PIECES_H

#include "lib/pipeline/generation.h"
#include "lib/record/telemetry.h"

/* Such as "loop:3 control:120 zeroing:1". The caller frees the text. NULL if memory is short. */
char *state_pieces_text(const struct generation *generation);

/*
 * Copies each piece of the record's state to its place in `state`, which has saved_state_size
 * zeros. False if the record has no state, or one that does not fit the generation.
 */
bool state_pieces_convert(const struct telemetry_record *record,
                          const struct generation *generation, float *state);

#endif
