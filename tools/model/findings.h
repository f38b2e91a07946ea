/* What was found about each kind of layer, with repeats counted instead of listed. */
#ifndef NV4_MODEL_FINDINGS_H
#define NV4_MODEL_FINDINGS_H

#include "model/model.h"

typedef enum nv4_finding_kind {
    NV4_FINDING_PROBLEM,
    NV4_FINDING_SKIPPED, /* not NVFP4 */
    NV4_FINDING_NOTE,
    NV4_FINDING_LEFT_OUT, /* NVFP4, or perhaps so, with no problem */
} nv4_finding_kind;

typedef struct nv4_finding {
    nv4_finding_kind kind;
    char *text;
    char *layers; /* a name with * for each number */
    size_t count;
    uint64_t latest; /* the hash of the name counted last */
} nv4_finding;

typedef struct nv4_findings {
    nv4_finding *items; /* start from {0} */
    size_t count;
} nv4_findings;

nvfp4_status nv4_findings_add(nv4_findings *findings, nv4_finding_kind kind, const char *layer, const char *format, ...)
    NV4_PRINTF(4);

/* Fills an empty model with the distinct problems and the report. */
nvfp4_status nv4_findings_to_model(const nv4_findings *findings, nv4_model *model);
void nv4_findings_free(nv4_findings *findings);

#endif
