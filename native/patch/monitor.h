/* The monitor set, and the state machine that switches the sleds with it.
 *
 * The set is a flag on each member's own cache line, so joining and leaving share no write. Only
 * a change of state takes the lock. This file depends on nothing else in the runtime but the three
 * functions at its end, so that it can be tested alone. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct member {
  uint32_t inside;
  uint32_t visits;
  struct member *next;
};

enum sleds { SLEDS_NONE, SLEDS_ROOTS, SLEDS_ALL };

void monitor_add(struct member *member);

/* Returns once the sleds are on, and they stay on until the member leaves. False after retiring. */
bool monitor_join(struct member *member);
void monitor_leave(struct member *member);

/* As if a member had joined and left; sleds_switch is called even if the sleds are on. */
void monitor_switch_on(void);

/* Whether nobody is inside, and a number that changes whenever someone has been. */
bool monitor_empty(uint64_t *visits);

/* Switches off all but the roots' sleds, unless someone is inside. True if it did. */
bool monitor_switch_off(void);

/* Switches everything off for the rest of the recording. */
void monitor_retire(void);
bool monitor_retired(void);

/* For a new recording, once the members of the last are gone. `fence` may be NULL; else it makes
 * every thread pass a memory barrier, and says if it could. */
void monitor_restart(bool (*fence)(void));

/* The watcher says that it is about to end. It may not while the sleds are on, unless it insists;
 * the next member to join then starts another. */
bool monitor_release_watcher(bool insist);

/* Runs `change` as the only patcher, and tells it which sleds should be on. */
void monitor_exclusively(bool (*change)(enum sleds, void *), void *argument);

/* In a forked child: no member, no watcher, no lock, and the sleds as the parent left them. */
void monitor_after_fork(void);

/* Called with the lock held and signals blocked. False if the code could not be patched. */
bool sleds_switch(enum sleds wanted);
bool watcher_start(void); /* false if the next member to join should try again */
void sleds_retired(void);
