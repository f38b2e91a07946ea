/* Public structs begin with the size that their caller was compiled with. A shorter one, from an
 * older header, gets defaults for what it lacks. A longer one is fine while its extra bytes are 0. */
#ifndef NV4_API_SIZED_H
#define NV4_API_SIZED_H

#include "base/error.h"

/* Fills a caller's struct of `size` bytes from this build's defaults. */
void nv4_sized_init(void *to, size_t size, const void *defaults, size_t own_size);

/* Lays a caller's struct over `own`, which holds the defaults. `type` is its C name. */
nvfp4_status nv4_sized_read(const char *type, const void *given, void *own, size_t own_size);

/* Fills as much of a caller's struct as both sides know. */
nvfp4_status nv4_sized_write(const char *type, void *to, const void *own, size_t own_size);

nvfp4_status nv4_check_reserved(const char *type, int32_t reserved);
nvfp4_status nv4_check_index(const char *name, int32_t index, int count);

#define nv4_require(pointer, name) ((pointer) ? NVFP4_OK : nv4_refuse("%s is NULL; it is required", name))

#endif
