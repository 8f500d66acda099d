/* The file with the key that a loop shares with its workers: 64 hexadecimal digits. */
#ifndef LIB_REMOTE_KEY_H
#define LIB_REMOTE_KEY_H

#include "lib/remote/module.h"

/* Both load the module. */

/* Writes a new key to a file that only its owner may read. Refuses to replace a file. */
int key_create(const char *path, struct error *err);
/* Refuses a file that anyone but its owner may read or write. */
int key_read(const char *path, struct secret *key, struct error *err);

#endif
