/* Taking the shared memory of a recording that began in another process.
 *
 * This one may be another user's, and so cannot open it in /proc. It comes over a socket of
 * deepprof's. The results are a descriptor, or a negative errno. */
#pragma once

#include "base/format.h"

long handover_connect(const struct dp_control *control);

/* Does not wait: deepprof has sent it. */
long handover_receive(long socket);
