/*
 * Writes a file of frames so that it is a valid FITS file at every moment, whenever the process
 * is killed. CFITSIO makes the headers. CFITSIO cannot keep that promise for rows, so this file
 * appends the rows itself.
 */
#ifndef LIB_RECORD_TABLE_H
#define LIB_RECORD_TABLE_H

#include "lib/record/format.h"

struct table;

struct table_header {
    const char *loop;
    const char *settings; /* the generation's file, relative to this one */
    const char *changes;  /* likewise the stem of its changes' files */
    const char *fault;    /* why the loop opened, or NULL */
    const char *storages; /* as device_pool_storages gives them, or NULL */
    const struct columns *columns;
    size_t modes;
    long every;
    bool zeroed;
    const float *state; /* or NULL */
    size_t state_size;
    const char *state_pieces; /* as state_pieces_text gives them */
};

struct table *table_create(const char *path, const struct table_header *header, struct error *err);
/* Rows not flushed are lost, and a file with no rows is removed. Returns the file's size. Takes
 * NULL. */
uint64_t table_close(struct table *table);

/* Keeps a row, given in the host's byte order. Returns true if it is time to flush. */
bool table_add(struct table *table, const void *row, int64_t change);
/* Writes all the rows kept or, on failure, forgets them all. */
int table_flush(struct table *table, struct error *err);

/* Whether the file is still where it was made. */
bool table_is_there(const struct table *table);
/* Whether the file was deleted, as opposed to moved. */
bool table_was_removed(const struct table *table);

/* The size of the file once the rows kept, and `more`, are in it. */
uint64_t table_bytes(const struct table *table, size_t more);
/* An upper bound on the size of a new file with one row. */
uint64_t table_first_bytes(const struct table_header *header);

#endif
