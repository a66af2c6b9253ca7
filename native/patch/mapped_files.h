/* Telling which file is mapped at an address, though its name may lead to another by now. */
#pragma once

#include <stdint.h>

/* Of its device, inode and path. 0 if /proc does not tell. */
uint64_t mapped_file_digest(uintptr_t address);
