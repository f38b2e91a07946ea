/* The inside of a plan. */
#ifndef NV4_API_PLAN_H
#define NV4_API_PLAN_H

#include "api/context.h"
#include "api/rules.h"
#include "jit/program.h"

/* Serves the calls with more tokens than the bucket before it, up to max_tokens. */
typedef struct nv4_bucket {
    int64_t max_tokens;
    nv4_program *program;
    size_t workspace_bytes;
    nvfp4_origin origin;
    double microseconds;
    char variant[NV4_VARIANT_TEXT_CAPACITY];
} nv4_bucket;

struct nvfp4_plan {
    nvfp4_context *context;
    bool has_gpu;
    size_t workspace_bytes; /* the most that any bucket needs */
    nv4_rules *rules;
    nvfp4_problem problem;
    int bucket_count;
    nv4_bucket buckets[];
};

/* The tokens must be from 1 to the problem's. */
static inline const nv4_bucket *nv4_bucket_for(const nvfp4_plan *plan, int64_t tokens)
{
    const nv4_bucket *bucket = plan->buckets;
    while (bucket->max_tokens < tokens)
        bucket++;
    return bucket;
}

/* Chooses and loads each bucket's program, given its max_tokens. The options are of this build's
 * size, with the effort resolved. After a failure some buckets may hold programs. */
nvfp4_status nv4_plan_fill(nvfp4_plan *plan, const nvfp4_plan_options *options);

/* Ends the error with the nvfp4-tune command that fills the cache for this plan. */
nvfp4_status nv4_fail_cache_miss(const nvfp4_plan *plan, const char *pin);

/* Once for a context, if a family that must first be checked takes this bucket of the plan. */
void nv4_mention_native_kernels(const nvfp4_plan *plan, const nvfp4_problem *untuned);

#endif
