/* Which of a module's sleds are in use: those that are always on, and those that the roots can
 * reach. A function's first call under a root adds its exits and the entries of its callees. The
 * entries of all that can be called through a pointer are there from the start.
 *
 * The list only grows. Callers hold the monitor's lock. */
#pragma once

#include "patch/monitor.h"

struct module;

/* `needs` are numbered as in a dp_plan: sleds, and the parts that have led to them. */
struct reach {
  uint32_t *needs;
  uint8_t *is_listed; /* a bit for each */
  uint64_t bytes;     /* of the two together */
  uint32_t count;
  uint32_t followed; /* the parts before this one have had their needs listed */
  uint32_t prepared; /* the sleds before this one have their bodies */
  uint32_t learnt;   /* how much of what other processes have learnt is listed */
  bool begun;
  bool wants_all, has_all;
};

/* Set once a root may go on in a function that it has not entered, as on a fiber. */
extern bool reach_is_everything;

/* Lists what has to be on. False if there is no memory. `torn` is the module's. */
bool reach_update(struct module *module, enum sleds wanted, bool torn);

/* These need a reach_update before them, and another after. */
void reach_add_sled(struct module *module, uint32_t sled);
void reach_add_function(struct module *module, uint32_t entry_sled);

/* Lets the hooks log the calls of the functions from this need on, whose sleds are on now. */
void reach_publish(const struct module *module, uint32_t first);

void reach_forget(struct reach *reach);
