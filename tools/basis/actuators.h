/* A mirror's actuators: those on which modes are defined, and slaves that follow them. */
#ifndef TOOLS_BASIS_ACTUATORS_H
#define TOOLS_BASIS_ACTUATORS_H

#include "tools/basis/points.h"

struct actuators {
    struct points masters, slaves;
    struct points used;  /* the masters and the slaves together */
    struct array follow; /* float64 [slaves, masters]: takes the masters' commands to the slaves' */
    /*
     * For a mirror whose stream is a vector: its length, and the place there of each used element
     * of the image. NULL if an index map decides the places, but does not number every slave.
     */
    size_t length, *places;
};

/*
 * `mask` is a location. `slave` is NULL; or a distance, within which every place outside the mask
 * is a slave; or the location of a map of slaves. The map's slaves are taken out of the mask,
 * unless the map covers all of the mask and so shows the whole mirror. Free the result after a
 * failure too.
 */
int actuators_load(struct actuators *actuators, const char *mask, const char *slave,
                   struct error *err);
void actuators_free(struct actuators *actuators);

/* Makes float32 mirror images from float64 `commands` of the masters, a column each. */
int actuators_spread(const struct actuators *actuators, struct block commands, struct array *images,
                     struct error *err);
/* Replaces such images by the mirror's vectors, in which places without an actuator are 0. */
int actuators_pack(const struct actuators *actuators, struct array *images, struct error *err);

#endif
