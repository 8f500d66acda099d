#ifndef CLI_CAMERA_GENICAM_H
#define CLI_CAMERA_GENICAM_H

#include "cli/command.h"

extern const struct command camera_genicam;

#endif
