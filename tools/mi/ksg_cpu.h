/* The KSG sums on the CPU, in pieces that threads can share out. */
#ifndef TOOLS_MI_KSG_CPU_H
#define TOOLS_MI_KSG_CPU_H

#include "tools/mi/ksg.h"

/* X alone and Y alone, which reordering does not change. Threads share one. */
struct ksg_margins;
/* The joint points of one chunk. Each thread has its own. */
struct ksg_joint;

/* Both keep a pointer to their argument, and return NULL when memory is short. */
struct ksg_margins *ksg_margins_create(const struct ksg_problem *problem);
struct ksg_joint *ksg_joint_create(const struct ksg_margins *margins);
void ksg_margins_destroy(struct ksg_margins *margins);
void ksg_joint_destroy(struct ksg_joint *joint);

void ksg_joint_load(struct ksg_joint *joint, size_t chunk);
/* The terms of points [begin, end), counted in an order that depends only on the chunk. */
int64_t ksg_joint_sum(struct ksg_joint *joint, size_t begin, size_t end);

#endif
