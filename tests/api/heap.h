/* Watches the library's allocations, in a program linked with --wrap for malloc, calloc, realloc, strdup and free. */
#ifndef NV4_API_HEAP_H
#define NV4_API_HEAP_H

#include <stdbool.h>

/* Makes the nth allocation from now fail, counted from 1. 0 cancels. */
void nv4_heap_fail(long nth);
bool nv4_heap_has_failed(void);

/* Allocations so far. */
long nv4_heap_count(void);

/* From start to stop, remembers each block. Stopping gives how many of them are still live. */
void nv4_heap_start_watching(void);
int nv4_heap_stop_watching(void);

#endif
