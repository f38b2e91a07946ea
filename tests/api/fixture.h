/* What the API's tests share. Nothing here needs Criterion; a failed set-up aborts. */
#ifndef NV4_API_FIXTURE_H
#define NV4_API_FIXTURE_H

#include "base/arith.h"
#include "support/device.h"
#include "support/host.h"
#include "support/operands.h"

#include <string.h>

/* A small problem of each operation, by nv4_op, with every optional operand. */
enum { NV4_SAMPLE_COUNT = NV4_OP_QUANTIZE + 1 };
extern const char *const nv4_samples[NV4_SAMPLE_COUNT];

/* Uses these simulated devices whatever the machine has, and makes the first one current. */
const nv4_sim *nv4_simulate(const char *devices);

void nv4_must(nvfp4_status status);

/* Defaults, but for the folder: "" is memory only. */
nvfp4_context_options nv4_options_for(const char *cache_dir);
nvfp4_context *nv4_open_context(nvfp4_context_options options);
nvfp4_context_info nv4_info_of(const nvfp4_context *context);
nvfp4_choice_info nv4_choice_of(const nvfp4_plan *plan, int32_t choice);

nvfp4_status nv4_try_plan(nvfp4_context *context, const char *problem, const char *pin, nvfp4_effort effort,
                          nvfp4_plan **plan);
nvfp4_plan *nv4_must_plan(nvfp4_context *context, const char *problem);

/* Uploaded in the current CUDA context, with the workspace initialised. 0 tokens is the most. */
nv4_operands *nv4_ready_operands(nvfp4_context *context, const nvfp4_plan *plan, int64_t tokens);

/* Waits for the stream, and holds the output to the reference. Prints what is wrong. */
bool nv4_output_is_right(nv4_operands *operands, nvfp4_stream stream);

/* Both of those, with a run between. */
bool nv4_plan_is_right(nvfp4_context *context, const nvfp4_plan *plan, int64_t tokens);

/* With Criterion: the call fails with this status, and its message has these words. */
#define EXPECT_ERROR(call, status, words)                                                                   \
    do {                                                                                                    \
        nvfp4_status got = (call);                                                                          \
        cr_expect_eq(got, status, "%s, for \"%s\": %s", nvfp4_status_name(got), words, nvfp4_last_error()); \
        cr_expect(strstr(nvfp4_last_error(), words), "\"%s\" is not in: %s", words, nvfp4_last_error());    \
    } while (0)
#define EXPECT_INVALID(call, words) EXPECT_ERROR(call, NVFP4_ERROR_INVALID_ARGUMENT, words)
#define ASSERT_OK(call) cr_assert_eq(call, NVFP4_OK, "%s", nvfp4_last_error())

#endif
