#include "../../tools/bench/public_call.h"
#include "support/operands.h"

nvfp4_status nv4_operands_run(const nv4_operands *operands, const nvfp4_plan *plan, nvfp4_stream stream)
{
    return nv4_public_call_run(
        &(nv4_public_call){plan, &operands->problem, &operands->device, operands->workspace_size, stream});
}
