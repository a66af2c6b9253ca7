/* Recording a process that goes on afterwards, any number of times. The results are 0 or a negative
 * errno. Only the control thread calls these. */
#pragma once

/* Starts recording into the file, whose header deepprof has filled in. */
long session_start(long file);

/* A child that was forked before this may lack some probes. It is not recorded, and deepprof
 * attaches to it. */
long session_follow_children(void);

/* Adds and removes points and roots. */
long session_repatch(void);

/* Switches the sleds off and frees all that the recording took, if there is one. EBUSY means that a
 * deepprof which launched the process, or attached to its parent, still records it; EAGAIN, that a
 * thread is stuck in a hook.
 */
long session_end(void);
