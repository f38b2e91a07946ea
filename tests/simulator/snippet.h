/* Runs a few lines of PTX as a kernel. */
#ifndef SIMULATOR_SNIPPET_H
#define SIMULATOR_SNIPPET_H

#include "base/arith.h"
#include "cuda/driver.h"
#include "support/device.h"

/* The body may use: `data`, the address of the buffer; `smem`, that of shared memory; `tid` and `lane`; and the spare
 * registers a to d (32 bits), A to D (64), ha to hd (16), p and q. */
typedef struct snippet {
    const char *body;
    int threads, blocks, cluster; /* 32, 1 and 1 by default */
    int overlaps;                 /* further launches, each with programmatic overlap */
    bool advances;                /* each of those has `data` 64 bytes further on */
} snippet;

enum { SNIPPET_SHARED_BYTES = 32 << 10 };

/* Uses these simulated devices whatever the machine has, and keeps faults off stderr. Call it first. */
const nv4_sim *simulate(const char *devices);

/* The last of the test devices. */
const nv4_test_device *snippet_device(void);

/* Returns the fault, or "". */
const char *snippet_run(const snippet *s, void *data, size_t bytes);

/* Runs it on zeros with `right` replaced by `wrong`, and expects a fault that holds `message`. */
void expect_fault(snippet s, const char *right, const char *wrong, const char *message, size_t bytes);

/* A copy of `text`, from malloc, with every `from` replaced. NULL if there is none. */
char *replace_all(const char *text, const char *from, const char *to);

/* Waits for phase 0 of the mbarrier at `smem`. */
#define WAIT_FOR_MBARRIER "{ again: mbarrier.test_wait.parity.shared.b64 q, [smem], 0; @!q bra again; }\n"

#endif
